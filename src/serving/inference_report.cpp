#include "serving/inference_report.h"

#include <fmt/core.h>

#include <cmath>

#include "base/names.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/sheet.h"
#include "base/report/table.h"
#include "base/text.h"

namespace caravan::serving {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr std::string_view kCaveat =
    "Speeds are predicted from kernel and link models that were fitted to training, and have not been compared with a "
    "real inference server.";
constexpr std::string_view kNothing = "No deployment fits and meets the targets";

/// What a deployment gives and uses. The tokens are those of the output, and bear the prompt's cost.
struct Yield {
  Yield(const Serving& serving, const Deployment& deployment)
      : tokens_per_s(deployment.requests_per_s * static_cast<double>(serving.requests.output)),
        gpu_time(1 / deployment.requests_per_gpu_second()),
        usd(serving.tariff.usd_per_hour * gpu_time.value() / 3600),
        kwh(goodput::kilowatt_hours(serving.tariff.watts, gpu_time)),
        requests_per_million(1e6 / static_cast<double>(serving.requests.output)) {}

  double tokens_per_s;
  // For one request.
  Seconds gpu_time;
  double usd;
  double kwh;
  double requests_per_million;
};

std::vector<std::pair<std::string_view, std::int64_t>> counts_of(const Serving& serving, const Deployment& one) {
  return {{"gpus", one.gpus()},
          {"replicas", one.replicas},
          {"tp", one.replica.tp},
          {"pp", one.replica.pp},
          {"batch", one.service.batch},
          {"room_for_requests", one.room},
          {"weights_per_gpu_bytes", std::llround(serving.pricer.weights(one.replica).value())},
          {"kv_cache_per_gpu_bytes",
           std::llround(one.service.batch * serving.pricer.cache(one.replica, serving.requests.context()).value())}};
}

/// Nothing for one that does not serve.
std::vector<std::pair<std::string_view, std::optional<double>>> figures_of(const Serving& serving,
                                                                           const Deployment& one) {
  const Yield yield(serving, one);
  std::vector<std::pair<std::string_view, std::optional<double>>> figures{
      {"time_to_first_token_s", one.service.first_token.value()},
      {"time_per_token_s", one.service.per_token.value()},
      {"latency_s", one.service.latency.value()},
      {"requests_per_s", one.requests_per_s},
      {"output_tokens_per_s", yield.tokens_per_s},
      {"cost_per_request_usd", yield.usd},
      {"cost_per_million_tokens_usd", yield.usd * yield.requests_per_million},
      {"energy_per_request_kwh", yield.kwh},
      {"energy_per_million_tokens_kwh", yield.kwh * yield.requests_per_million}};
  if (!one.serves()) {
    for (auto& figure : figures) figure.second.reset();
  }
  return figures;
}

Json deployment_json(const Serving& serving, const Deployment& one) {
  Json json = Json::object({{"serves", one.serves()}, {"obstacle", one.serves() ? Json() : Json(one.obstacle)}});
  for (const auto& [key, count] : counts_of(serving, one)) json.set(key, count);
  for (const auto& [key, value] : figures_of(serving, one)) json.set(key, value);
  return json;
}

std::string shape_of(Replica replica) {
  return replica.pp > 1 ? fmt::format("TP{} x PP{}", replica.tp, replica.pp) : fmt::format("TP{}", replica.tp);
}

/// The first row holds the headings.
Rows deployment_rows(const Serving& serving) {
  Rows rows{{"<Replica", "Replicas", "GPUs", "Batch", "First token", "Per token", "Tokens/s", "Per 1M tokens"}};
  for (const Deployment& one : serving.deployments) {
    if (!one.serves()) continue;
    const Yield yield(serving, one);
    rows.push_back({shape_of(one.replica), with_commas(one.replicas), with_commas(one.gpus()),
                    with_commas(one.service.batch), to_string(one.service.first_token),
                    to_string(one.service.per_token), short_count(yield.tokens_per_s),
                    dollars(yield.usd * yield.requests_per_million)});
  }
  return rows;
}

std::vector<std::string> rejections(const Serving& serving) {
  std::vector<std::string> lines;
  for (const Deployment& one : serving.deployments) {
    if (!one.serves()) lines.push_back(fmt::format("{}: {}.", shape_of(one.replica), one.obstacle));
  }
  return lines;
}

std::vector<std::int64_t> contexts_around(std::int64_t context) {
  std::vector<std::int64_t> contexts;
  for (const std::int64_t tokens : {context / 16, context / 4, context, context * 4, context * 16}) {
    if (tokens > 0) contexts.push_back(tokens);
  }
  return contexts;
}

Rows cache_rows(const Serving& serving) {
  Rows rows{{"Context", "1 request", "8 requests", "64 requests", "512 requests"}};
  for (const std::int64_t tokens : contexts_around(serving.requests.context())) {
    const Bytes one = serving.pricer.cache({}, tokens);
    rows.push_back(
        {with_commas(tokens), to_string(one), to_string(8 * one), to_string(64 * one), to_string(512 * one)});
  }
  return rows;
}

std::vector<std::pair<std::string, std::string>> summary(const Serving& serving) {
  const Requests& requests = serving.requests;
  std::vector<std::pair<std::string, std::string>> facts{
      {"Weights", fmt::format("{} in {}", to_string(serving.pricer.weights({})), name_of(requests.formats.weights))},
      {"KV cache", fmt::format("{} a request in {}", to_string(serving.pricer.cache({}, requests.context())),
                               name_of(requests.formats.cache))}};
  const Deployment& best = serving.deployments.front();
  if (!best.serves()) return facts;
  const Yield yield(serving, best);
  facts.emplace_back("GPUs",
                     fmt::format("{}: {} of {}, each with {} in flight and room for {}", with_commas(best.gpus()),
                                 counted(best.replicas, "replica"), shape_of(best.replica),
                                 counted(best.service.batch, "request"), with_commas(best.room)));
  facts.emplace_back("A request", fmt::format("{}, {} and {:.3g} Wh; {:.3g} a second", to_string(best.service.latency),
                                              dollars(yield.usd), 1000 * yield.kwh, best.requests_per_s));
  facts.emplace_back("1M output tokens", fmt::format("{} and {:.3g} kWh, with their prompts",
                                                     dollars(yield.usd * yield.requests_per_million),
                                                     yield.kwh * yield.requests_per_million));
  return facts;
}

std::string title_of(const Serving& serving) {
  return fmt::format("{} on {}", serving.model.name, serving.cluster.accelerator.name);
}

std::string request_of(const Serving& serving) {
  return fmt::format("Each request has a prompt of {} and an output of {}.", counted(serving.requests.prompt, "token"),
                     with_commas(serving.requests.output));
}

std::string text_table(const Rows& rows) {
  Table table(rows.front());
  for (std::size_t i = 1; i < rows.size(); ++i) table.add(rows[i]);
  return table.render();
}

html::Html page_table(const Rows& rows, std::optional<std::size_t> chosen = std::nullopt) {
  std::vector<html::Column> columns;
  for (const std::string& heading : rows.front()) columns.push_back({heading});
  for (std::size_t row = 1; row < rows.size(); ++row) {
    for (std::size_t i = 0; i < columns.size(); ++i) columns[i].cells.emplace_back(rows[row][i]);
  }
  return html::table(columns, chosen);
}

html::Html batch_chart(const Serving& serving, const Deployment& best) {
  const auto most = static_cast<int>(std::min<std::int64_t>(best.room, serving.requests.max_batch));
  const auto point_at = [&](int batch) {
    const Service service = serve(serving.pricer, best.replica, serving.requests, batch);
    return html::Point{1000 * service.per_token.value(),
                       service.requests_per_s() * static_cast<double>(serving.requests.output) / best.replica.gpus()};
  };
  std::vector<int> batches;
  for (int batch = 1; batch < most; batch *= 2) batches.push_back(batch);
  batches.push_back(most);
  std::vector<html::Point> points;
  for (const int batch : batches) points.push_back(point_at(batch));
  html::Chart chart(html::number_axis("Time per token, ms", 1.1 * points.back().x),
                    html::number_axis("Output tokens/s for each GPU", 1.2 * points.back().y, html::round_count), 230);
  chart.curve(points, "blue");
  for (std::size_t i = 0; i < points.size(); ++i) chart.dot(points[i], 4.5, "blue", counted(batches[i], "request"));
  const html::Point chosen = point_at(best.service.batch);
  chart.dot(chosen, 6.5, "orange");
  chart.text(chosen, counted(best.service.batch, "request"), html::Anchor::Middle, {0, -16});
  return chart.render("Throughput against the time per token, as the batch grows");
}

}  // namespace

Json inference_json(const Serving& serving) {
  const Requests& requests = serving.requests;
  Json options = Json::list();
  for (const Deployment& one : serving.deployments) options.push(deployment_json(serving, one));
  Json caches = Json::list();
  for (const std::int64_t tokens : contexts_around(requests.context()))
    caches.push(Json::object({{"context", tokens}, {"kv_cache_bytes", serving.pricer.cache({}, tokens)}}));
  Json answer = deployment_json(serving, serving.deployments.front());
  answer.set("model", serving.model.name).set("accelerator", serving.cluster.accelerator.name);
  answer.set("context", requests.context()).set("prompt_tokens", requests.prompt).set("output_tokens", requests.output);
  answer.set("weights_bytes", serving.pricer.weights({}));
  answer.set("kv_cache_per_request_bytes", serving.pricer.cache({}, requests.context()));
  answer.set("gpu_price_per_hour_usd", serving.tariff.usd_per_hour);
  answer.set("options", options).set("kv_cache_by_context", caches);
  return answer.set("assumed", serving.assumed).set("caveat", kCaveat);
}

std::string inference_text(const Serving& serving) {
  Table facts({"<", "<"});
  for (const auto& [name, value] : summary(serving)) facts.add({name, value});
  std::string text = fmt::format("{}. {}\n{}\n", title_of(serving), request_of(serving), facts.render());
  text += serving.deployments.front().serves()
              ? "Deployments, best first (predicted)\n" + text_table(deployment_rows(serving))
              : fmt::format("{}.\n", kNothing);
  for (const std::string& line : rejections(serving)) text += fmt::format("  Not {}\n", line);
  text += "\nKV cache, before any copies on several GPUs\n" + text_table(cache_rows(serving));
  text += fmt::format("\n{}\n", kCaveat);
  for (const std::string& sentence : serving.assumed) text += fmt::format("- {}\n", sentence);
  return text;
}

std::string inference_csv(const Serving& serving) {
  std::optional<Sheet> sheet;
  for (const Deployment& one : serving.deployments) {
    std::vector<Sheet::Cell> headings{"model", "accelerator", "context", "serves", "obstacle"};
    std::vector<Sheet::Cell> cells{serving.model.name, serving.cluster.accelerator.name, serving.requests.context(),
                                   one.serves(), one.obstacle};
    const auto add = [&](const auto& list) {
      for (const auto& [key, value] : list) {
        headings.emplace_back(key);
        cells.emplace_back(value);
      }
    };
    add(counts_of(serving, one));
    add(figures_of(serving, one));
    if (!sheet) sheet.emplace(headings);
    sheet->add(cells);
  }
  return sheet ? sheet->text() : "";
}

std::string inference_html(const Serving& serving) {
  const Deployment& best = serving.deployments.front();
  html::Html body =
      html::section("summary", best.serves() ? "The best deployment" : kNothing, "", html::facts(summary(serving)));
  if (best.serves()) {
    body += html::section("batch", "Throughput against latency",
                          fmt::format("Predicted for one replica of {}, as its batch doubles.", shape_of(best.replica)),
                          batch_chart(serving, best));
    body += html::section("deployments", "Deployments", "Best first.", page_table(deployment_rows(serving), 0));
  }
  if (const auto lines = rejections(serving); !lines.empty())
    body += html::section("rejected", "Rejected", "", html::bullets(lines));
  body += html::section("cache", "KV cache", "Before any copies on several GPUs.", page_table(cache_rows(serving)));
  body += html::section("assumptions", "Assumed", kCaveat, html::bullets(serving.assumed));
  return html::document("inference", title_of(serving),
                        request_of(serving) + " All figures are predicted, not measured.", body);
}

}  // namespace caravan::serving
