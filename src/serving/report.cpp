#include "serving/report.h"

#include <cmath>

#include "base/report/chart.h"
#include "base/report/csv.h"

namespace caravan::serving {

static void list_columns(Columns<CacheSize>& columns) {
  columns.name("CacheSize");
  columns.add("context", "Context", &CacheSize::context);
  columns.add("kv_cache_bytes", "1 request", &CacheSize::size);
  for (const int requests : {8, 64, 512})
    columns.add("", counted(requests, "request"), [requests](const CacheSize& one) { return requests * one.size; });
}

static void list_columns(Columns<PrefillPool>& columns) {
  columns.name("PrefillPool", "The replicas that work on prompts alone.");
  columns.add("replicas", &PrefillPool::replicas);
  columns.add("gpus", &PrefillPool::gpus);
  columns.add("tp", [](const PrefillPool& pool) { return pool.replica.tp; });
  columns.add("pp", [](const PrefillPool& pool) { return pool.replica.pp; });
  columns.add("ep", [](const PrefillPool& pool) { return pool.replica.ep; });
}

std::string shape_of(Replica replica) {
  std::string shape = replica.attention_ranks() > 1 ? fmt::format("DP{}", replica.ep) : fmt::format("TP{}", replica.tp);
  if (replica.ep > 1) shape += fmt::format(" + EP{}", replica.ep);
  return replica.pp > 1 ? fmt::format("{} x PP{}", shape, replica.pp) : shape;
}

namespace {

constexpr std::string_view kCaveat =
    "Speeds are predicted from profiles that were fitted to published measurements of single replicas, without "
    "speculative decoding.";

std::string pool_of(const Deployment& deployment) {
  return deployment.pool ? fmt::format("{} of {}", deployment.pool->replicas, shape_of(deployment.pool->replica)) : "";
}

std::string weight_formats(const Formats& formats) {
  if (formats.experts == formats.weights) return std::string(name_of(formats.weights));
  return fmt::format("{}, with attention in {}", name_of(formats.experts), name_of(formats.weights));
}

/// What a deployment gives and uses. The tokens are those of the output, and bear the prompt's cost.
struct Row {
  const Serving& serving;
  const LoadedDeployment& deployment;

  double output() const { return static_cast<double>(serving.requests.output); }
  double tokens_per_s() const { return deployment.requests_per_s * output(); }
  // For one request.
  Seconds gpu_time() const { return Seconds(1 / deployment.requests_per_gpu_second()); }
  double usd() const { return serving.tariff.usd_per_hour * gpu_time().value() / 3600; }
  double kwh() const { return goodput::kilowatt_hours(serving.tariff.watts, gpu_time()); }

  double usd_per_million() const { return usd() * (1e6 / output()); }
  double kwh_per_million() const { return kwh() * (1e6 / output()); }
};

void list_columns(Columns<Row>& columns) {
  using One = LoadedDeployment;
  columns.name("Deployment",
               "One shape of replica. If it does not serve, `obstacle` says why, and it has no times or costs.");
  const auto add = [&](const char* key, const char* heading, auto get) {
    return columns.add(key, heading, [get](const Row& row) { return std::invoke(get, row.deployment); });
  };
  const auto if_serving = [&](const char* key, const char* heading, auto get) {
    const auto of_row = [get](const Row& row) {
      return row.deployment.serves() ? std::optional(std::invoke(get, row)) : std::nullopt;
    };
    return columns.add(key, heading, of_row).csv();
  };
  columns.add("model", [](const Row& row) { return row.serving.model; }).only(kInCsv);
  columns.add("accelerator", [](const Row& row) { return row.serving.accelerator; }).only(kInCsv);
  columns.add("context", [](const Row& row) { return row.serving.requests.context(); }).only(kInCsv);
  add("", "Replica", [](const One& one) { return shape_of(one.replica); });
  add("serves", "", &One::serves).csv();
  add("obstacle", "", [](const One& one) { return one.serves() ? nullptr : &one.obstacle; }).csv();
  add("gpus", "GPUs", &One::gpus).csv();
  add("replicas", "Replicas", &One::replicas).csv();
  add("tp", "", [](const One& one) { return one.replica.tp; }).csv();
  add("pp", "", [](const One& one) { return one.replica.pp; }).csv();
  add("ep", "", [](const One& one) { return one.replica.ep; }).csv();
  add("prefill", "", &One::pool);
  add("", "For prompts", pool_of).unless_all("");
  add("batch", "Batch", [](const One& one) { return one.service.batch; }).csv();
  add("room_for_requests", "", &One::room).csv();
  add("weights_per_gpu_bytes", "", [](const One& one) { return std::llround(one.weights.value()); }).csv();
  add("kv_cache_per_gpu_bytes", "", [](const One& one) { return std::llround(one.cache.value()); }).csv();
  if_serving("time_to_first_token_s", "First token", [](const Row& row) { return row.deployment.service.first_token; });
  if_serving("time_per_token_s", "Per token", [](const Row& row) { return row.deployment.service.per_token; });
  if_serving("latency_s", "", [](const Row& row) { return row.deployment.service.latency; });
  if_serving("requests_per_s", "", [](const Row& row) { return row.deployment.requests_per_s; });
  if_serving("output_tokens_per_s", "Tokens/s", &Row::tokens_per_s).format(short_count);
  if_serving("cost_per_request_usd", "", &Row::usd);
  if_serving("cost_per_million_tokens_usd", "Per 1M tokens", &Row::usd_per_million).format(dollars);
  if_serving("energy_per_request_kwh", "", &Row::kwh);
  if_serving("energy_per_million_tokens_kwh", "", &Row::kwh_per_million);
}

std::vector<Row> rows_of(const Serving& serving) {
  std::vector<Row> rows;
  rows.reserve(serving.deployments.size());
  for (const LoadedDeployment& one : serving.deployments) rows.push_back({serving, one});
  return rows;
}

Facts summary(const Serving& serving) {
  const Formats& formats = serving.formats;
  Facts facts{
      {"Weights", fmt::format("{} in {}", to_string(serving.weights), weight_formats(formats))},
      {"KV cache", fmt::format("{} a request in {}", to_string(serving.cache_per_request), name_of(formats.cache))}};
  const LoadedDeployment& best = serving.best();
  if (!best.serves()) return facts;
  const Row row{serving, best};
  facts.emplace_back("GPUs",
                     fmt::format("{}: {} of {}, each with {} in flight and room for {}", with_commas(best.gpus()),
                                 counted(best.replicas, "replica"), shape_of(best.replica),
                                 counted(best.service.batch, "request"), with_commas(best.room)));
  if (best.pool)
    facts.emplace_back("For prompts",
                       fmt::format("{} of those GPUs: {}", with_commas(best.pool->gpus()), pool_of(best)));
  facts.emplace_back("A request", fmt::format("{}, {} and {:.3g} Wh; {:.3g} a second", to_string(best.service.latency),
                                              dollars(row.usd()), 1000 * row.kwh(), best.requests_per_s));
  facts.emplace_back("1M output tokens", fmt::format("{} and {:.3g} kWh, with their prompts",
                                                     dollars(row.usd_per_million()), row.kwh_per_million()));
  return facts;
}

html::Html batch_chart(const Serving& serving) {
  const Deployment& best = serving.best();
  const auto point_of = [&](const Service& service) {
    return html::Point{1000 * service.per_token.value(),
                       service.requests_per_s() * static_cast<double>(serving.requests.output) / best.replica.gpus()};
  };
  std::vector<html::Point> points;
  points.reserve(serving.batches.size());
  for (const Service& service : serving.batches) points.push_back(point_of(service));
  html::Chart chart(html::number_axis("Time per token, ms", 1.1 * std::ranges::max(points, {}, &html::Point::x).x),
                    html::number_axis("Output tokens/s for each GPU",
                                      1.2 * std::ranges::max(points, {}, &html::Point::y).y, html::round_count),
                    230);
  chart.curve(points, "blue");
  for (const Service& service : serving.batches)
    chart.dot(point_of(service), 4.5, "blue", counted(service.batch, "request"));
  const html::Point chosen = point_of(best.service);
  chart.dot(chosen, 6.5, "orange");
  chart.text(chosen, counted(best.service.batch, "request"), html::Anchor::Middle, {0, -16});
  return chart.render("Throughput against the time per token, as the batch grows");
}

}  // namespace

void list_columns(Columns<Serving>& columns) {
  columns.name("Serving", "The best deployment. `options` holds them all, best first.");
  columns.include([](const Serving& serving) { return Row{serving, serving.best()}; }, kInJson);
  columns.add("model", &Serving::model);
  columns.add("accelerator", &Serving::accelerator);
  columns.add("engine", &Serving::engine);
  columns.add("weights", [](const Serving& serving) { return serving.formats.weights; });
  columns.add("expert_weights", [](const Serving& serving) { return serving.formats.experts; });
  columns.add("kv_cache", [](const Serving& serving) { return serving.formats.cache; });
  columns.add("context", [](const Serving& serving) { return serving.requests.context(); });
  columns.add("prompt_tokens", [](const Serving& serving) { return serving.requests.prompt; });
  columns.add("output_tokens", [](const Serving& serving) { return serving.requests.output; });
  columns.add("weights_bytes", &Serving::weights);
  columns.add("kv_cache_per_request_bytes", &Serving::cache_per_request);
  columns.add("gpu_price_per_hour_usd", [](const Serving& serving) { return serving.tariff.usd_per_hour; });
  columns.add("options", rows_of);
  columns.add("kv_cache_by_context", &Serving::caches);
  columns.add("assumed", &Serving::assumed);
  columns.add("caveat", [](const Serving& /*serving*/) { return kCaveat; });
}

void compose(Document& document, const Serving& serving) {
  const std::string title = fmt::format("{} on {}, under {}", serving.model, serving.accelerator, serving.engine);
  const std::string request =
      fmt::format("Each request has a prompt of {} and an output of {}.", counted(serving.requests.prompt, "token"),
                  with_commas(serving.requests.output));
  document.head("inference", title, request + " All figures are predicted, not measured.");
  const bool serves = serving.best().serves();
  document.section("summary", serves ? "The best deployment" : "Memory")
      .untitled_in_text()
      .say(document.is_page() ? "" : fmt::format("{}. {}", title, request))
      .facts(summary(serving));
  if (serves && document.is_page()) {
    document.section("batch", "Throughput against latency")
        .note(fmt::format("Predicted for one replica of {}, as its batch doubles.", shape_of(serving.best().replica)))
        .draw(batch_chart(serving));
  }

  std::vector<Row> rows;
  std::vector<std::string> rejected;
  for (const LoadedDeployment& one : serving.deployments) {
    if (one.serves()) {
      rows.push_back({serving, one});
    } else {
      rejected.push_back(fmt::format("Not {}: {}.", shape_of(one.replica), one.obstacle));
    }
  }
  document
      .section("deployments",
               serves ? "Deployments, best first (predicted)" : "No deployment fits and meets the targets.")
      .table(Table::of(rows).lead_with({"Replica", "Replicas"}).choose(0))
      .list(rejected);
  document.section("cache", "KV cache, before any copies on several GPUs").table(Table::of(serving.caches));
  document.section("assumptions", "Assumed").untitled_in_text().say(std::string(kCaveat)).list(serving.assumed, "- ");
}

std::string to_csv(const Serving& serving) { return csv_of(rows_of(serving)); }

}  // namespace caravan::serving
