#include "cost/rent/request.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/presets.h"
#include "cost/goodput/traces.h"
#include "data/corpus.h"
#include "data/file_kinds.h"
#include "data/source.h"
#include "model/config.h"
#include "model/request.h"
#include "plan/plan_file.h"

namespace caravan::rent {
namespace {

using framework::Software;

constexpr OutputKind kTaskFile{"task", ".yaml,.yml", "# Planned by Caravan"};
constexpr int kMostRows = 1'000'000'000;

/// Usual for English under the tokenizers of large models.
constexpr double kBytesPerToken = 4;
/// What gzip usually makes of prose. It stands for the other kinds of compression too.
constexpr double kGzipRatio = 2.7;

void count_data(const WorkloadRequest& request, Workload& workload) {
  double tokens = 0;
  for (const data::Source& source : data::find_sources(request.data, {})) {
    if (!source.shards.empty())
      tokens += static_cast<double>(data::Corpus(source.path, source.shards, workload.model.vocabulary).tokens());
    for (const std::string& text : source.texts) {
      const bool is_packed = data::is_compressed(text) || to_lower(text).ends_with(".parquet");
      const double bytes = static_cast<double>(InputFile(text).size()) * (is_packed ? kGzipRatio : 1);
      tokens += workload.model.vocabulary <= 256 ? bytes : bytes / kBytesPerToken;
      workload.tokens_estimated = true;
    }
  }
  tokens *= request.epochs.value_or(1);
  if (tokens < 1 || tokens > goodput::kMostTokens)
    throw InputError("--data {} gives {:.0f} tokens, but must give from 1 to 1e18", quote(data::some_of(request.data)),
                     tokens);
  workload.tokens = std::llround(tokens);
}

void list_job(Settings& settings, WorkloadRequest& request) {
  settings.group("Job");
  model::list_model(settings, request.problem.model);
  goodput::list_tokens(settings, request.tokens, "To train on, such as 10B").alternative_to("--data");
  settings
      .add("--data", request.data, "PATH...",
           "In place of --tokens: shards, which are counted, or text, which is estimated")
      .input();
  settings.add("--epochs", request.epochs, "X", "Passes over --data").range(1e-6, 1e6).by_default("1");
  model::list_seq(settings, request.problem.seq);
  plan::list_global_batch(settings, request.problem.global_batch);
  settings.add("--teacher", request.teacher, "MODEL", "Distil from this model, which runs forward on the same GPUs")
      .preset("models");
  settings.add("--experiments", request.experiments, "N", "Runs of this size, one after another, each started anew")
      .range(1, 1'000'000);
  settings.add("--headroom", request.headroom, "X", "The share of each GPU's memory to keep free").range(0, 0.9);
}

void list_software_and_layout(Settings& settings, WorkloadRequest& request) {
  settings.include(request.problem.software);
  list_choices(settings, request.layout, "flags left out are searched");
}

std::map<std::string, Terms> terms_of(ConditionsRequest request, const std::vector<offers::Offer>& offers) {
  if (request.spot_trace) {
    const goodput::SpotTrace trace = goodput::read_spot_trace(*request.spot_trace);
    request.spot_lifetime = request.spot_lifetime.value_or(Seconds(trace.instances / trace.preemption_rate()));
    request.spot_wait = request.spot_wait.value_or(trace.capacity_wait());
  }
  const auto replace = [](auto& term, const auto& given) { term = given.value_or(term); };
  std::map<std::string, Terms> all;
  for (const offers::Offer& offer : offers) {
    if (all.contains(offer.provider)) continue;
    Terms& terms = all[offer.provider] = provider_terms(offer.provider);
    replace(terms.startup, request.startup);
    replace(terms.billing_unit, request.billing_unit);
    replace(terms.minimum, request.billing_minimum);
    replace(terms.storage_usd_per_gb_month, request.storage_usd_per_gb_month);
    replace(terms.spot_lifetime, request.spot_lifetime);
    replace(terms.spot_wait, request.spot_wait);
    replace(terms.spot_notice, request.spot_notice);
  }
  return all;
}

}  // namespace

void list_settings(Settings& settings, WorkloadRequest& request) {
  list_job(settings, request);
  list_software_and_layout(settings, request);
}

Workload make_workload(const WorkloadRequest& request, model::Model model) {
  // With every precision, so that only the request can be at fault here.
  cluster::Cluster any;
  for (const auto precision : all_values<cluster::Precision>()) any.accelerator.peak[precision] = FlopRate(1);
  estimate::Problem problem = make_problem(request.problem, std::move(model), any, 1);
  Workload workload{.model = std::move(problem.model),
                    .seq = problem.job.seq,
                    .global_batch = problem.job.global_batch,
                    .software = std::move(problem.software),
                    .precision = request.problem.software.settings[&Software::precision],
                    .fixed = request.layout,
                    .headroom = request.headroom,
                    .tokens = request.tokens.value_or(0),
                    .experiments = request.experiments};
  if (request.teacher) workload.teacher = model::load_model(*request.teacher);
  if (request.tokens.has_value() != request.data.empty())
    throw InputError(
        "give the length of the run with either --tokens or --data, as in --tokens 100M or --data chats.jsonl");
  if (request.tokens && request.epochs) throw InputError("--epochs needs --data");
  if (!request.tokens) count_data(request, workload);
  return workload;
}

WorkloadRequest vary(WorkloadRequest request, std::string_view change) {
  change = trim(change);
  if (change.empty()) throw InputError(R"(name a model or flags, such as "--method lora")");
  const std::string_view flags =
      change.substr(change.starts_with('-') ? 0 : std::min(change.find(" -"), change.size()));
  if (const std::string name(trim(change.substr(0, change.size() - flags.size()))); !name.empty())
    request.problem.model = own_version("models", name).value_or(name);

  // What the change makes pointless is not taken over.
  WorkloadRequest changed;
  Settings(changed).parse_flags(flags, "job");
  if (changed.tokens) {
    request.data.clear();
    request.epochs.reset();
  }
  if (!changed.data.empty()) request.tokens.reset();
  if (changed.problem.software.settings[&Software::method] == framework::Method::Full)
    request.problem.software.settings.clear(&Software::lora_rank).clear(&Software::lora_targets);
  Settings(request).parse_flags(flags, "job");
  return request;
}

Dollars Dollars::parse(std::string_view text, std::string_view what) {
  constexpr double kMost = 1e15;
  text = trim(text);
  if (text.starts_with('$')) text = trim(text.substr(1));
  if (text.find_first_of(",kKMB") != std::string_view::npos) return {static_cast<double>(parse_count(text, what))};
  double usd = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), usd);
  if (error != std::errc() || end != text.end() || !(usd >= 0 && usd <= kMost))
    throw InputError("{} is {}, but must be a number from 0 to {:g}", what, quote(text), kMost);
  return {usd};
}

void list_settings(Settings& settings, ConditionsRequest& request) {
  settings.group("Limits");
  settings.add("--deadline", request.deadline, "WHEN",
               "To be done in 3d, or by friday, tomorrow, 2027-01-08 or 2027-01-08T17:00");
  settings.add("--budget", request.budget, "USD", "The most that it may be expected to cost");
  settings.add("--quota", request.quotas, "[WHAT=]GPUS...",
               "The most GPUs of an offer, such as 64, H100=16 or aws/us-east-1/spot=8");
  settings.add("--[no-]spot", request.spot, "", "Only spot offers").by_default("all markets");
  const Terms terms = provider_terms("default");
  const auto hours = [](Seconds time) { return fmt::format("{:g}h", time.value() / 3600); };
  settings.group("Terms (each provider's own, unless given)");
  settings.add("--startup-time", request.startup, "TIME", "Billed before the first step")
      .by_default(fmt::format("{:g}min", terms.startup.value() / 60));
  settings.add("--billing-unit", request.billing_unit, "TIME", "A bill is rounded up to this");
  settings.add("--billing-minimum", request.billing_minimum, "TIME", "The least that a launch is billed for");
  settings.add("--storage-price", request.storage_usd_per_gb_month, "USD", "For a GB of checkpoints in a month")
      .range(0, 1e6)
      .by_default(fmt::format("{:g}", terms.storage_usd_per_gb_month));
  settings.add("--spot-lifetime", request.spot_lifetime, "TIME", "The mean time for which one spot node lasts")
      .positive()
      .by_default(hours(terms.spot_lifetime));
  settings.add("--spot-wait", request.spot_wait, "TIME", "For capacity after a preemption")
      .by_default(hours(terms.spot_wait));
  goodput::list_spot_trace(settings, request.spot_trace);
  goodput::list_spot_notice(settings, request.spot_notice);
  goodput::list_failure_rate(settings, request.failure_rate);
  goodput::list_checkpoint_time(settings, request.checkpoint_time);
  goodput::list_restart_time(settings, request.restart_time);
}

Conditions make_conditions(const ConditionsRequest& request, const std::vector<offers::Offer>& offers) {
  for (const Quota& quota : request.quotas) {
    if (quota.words.empty() || std::ranges::any_of(offers, [&](const auto& offer) { return quota.binds(offer); }))
      continue;
    complain(fmt::format("--quota {} binds no offer; it takes providers, regions, instances, accelerators and markets",
                         quote(quota.text())));
  }
  return {.deadline = request.deadline,
          .budget_usd = request.budget ? std::optional(request.budget->usd) : std::nullopt,
          .quotas = request.quotas,
          .terms = terms_of(request, offers),
          .failure_rate = request.failure_rate,
          .restart_time = request.restart_time,
          .checkpoint_time = request.checkpoint_time};
}

Selection Selection::parse(std::string_view text, std::string_view what) {
  const std::string word = to_lower(trim(text));
  if (word == "cheapest") return {1};
  if (word == "fastest") return {std::nullopt};
  if (word.empty() || word.find_first_not_of("0123456789") != std::string::npos)
    throw InputError("{} is {}, but must be cheapest, fastest or the number of a row", what, quote(word));
  return {static_cast<int>(parse_count(word, what, 1, kMostRows))};
}

std::string Selection::text() const { return !row ? "fastest" : row == 1 ? "cheapest" : std::to_string(*row); }

void list_settings(Settings& settings, RentRequest& request) {
  list_job(settings, request.workload);
  settings
      .add("--compare", request.compare, "CHANGE...",
           R"(Price another model or other flags beside it: "--method lora")")
      .holding_flags()
      .input();
  settings.include(request.catalog);
  settings.include(request.conditions);
  list_software_and_layout(settings, request.workload);
  settings.group("Output");
  settings.add("--top", request.top, "K", "How many options to list")
      .range(1, kMostRows)
      .by_default("10; 10,000 in JSON; all in CSV");
  settings.add("--choose", request.choice, "WHICH", "To itemise and save: cheapest, fastest, or a row's number");
  plan::list_plan_file(settings, request.plan_file);
  settings.add("--skypilot", request.task_file, "TASK.yaml", "Write a SkyPilot task that launches the choice")
      .output(kTaskFile);
  request.output.list_json(settings);
  request.output.list_csv(settings, "option");
  request.output.list_html(settings, "Write a self-contained page with the chart of cost against time");
}

}  // namespace caravan::rent
