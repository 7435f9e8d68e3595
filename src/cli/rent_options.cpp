#include "cli/rent_options.h"

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "cli/parser.h"
#include "cli/planning_options.h"
#include "cli/run_options.h"
#include "cost/goodput/run_needs.h"
#include "cost/goodput/traces.h"
#include "data/corpus.h"
#include "data/file_kinds.h"
#include "data/source.h"
#include "model/config.h"

namespace caravan::cli {
namespace {

constexpr std::int64_t kMostTokens = 1'000'000'000'000'000'000;

/// Usual for English under the tokenizers of large models.
constexpr double kBytesPerToken = 4;
/// What gzip usually makes of prose. It stands for the other kinds of compression too.
constexpr double kGzipRatio = 2.7;

void count_data(const Arguments& arguments, rent::Workload& workload) {
  const std::vector<std::string> paths = arguments.list("--data");
  if (paths.size() > 1 && arguments.has("--skypilot"))
    throw InputError("--skypilot takes one --data to the nodes; put the files in one folder, and name that");
  double tokens = 0;
  for (const data::Source& source : data::find_sources(paths, {})) {
    if (!source.shards.empty())
      tokens += static_cast<double>(data::Corpus(source.path, source.shards, workload.model.vocabulary).tokens());
    for (const std::string& text : source.texts) {
      const bool is_packed = data::is_compressed(text) || to_lower(text).ends_with(".parquet");
      const double bytes = static_cast<double>(InputFile(text).size()) * (is_packed ? kGzipRatio : 1);
      tokens += workload.model.vocabulary <= 256 ? bytes : bytes / kBytesPerToken;
      workload.tokens_estimated = true;
    }
  }
  tokens *= arguments.number("--epochs", 1e-6, 1e6).value_or(1);
  if (tokens < 1 || tokens > kMostTokens)
    throw InputError("--data {} gives {:.0f} tokens, but must give from 1 to 1e18", quote(data::some_of(paths)),
                     tokens);
  workload.tokens = std::llround(tokens);
}

/// Takes "$5,000" and "5k" too.
std::optional<double> read_budget(const Arguments& arguments) {
  if (!arguments.has("--budget")) return std::nullopt;
  std::string typed(trim(arguments["--budget"]));
  if (typed.starts_with('$')) typed.erase(0, 1);
  const Arguments bare({}, {{"--budget", typed}});
  const bool is_count = typed.find_first_of(",kKMB") != std::string::npos;
  return is_count ? static_cast<double>(parse_count(typed, "--budget")) : bare.number("--budget", 0, 1e15);
}

rent::Quota read_quota(const std::string& typed, const std::vector<offers::Offer>& offers) {
  const std::size_t equals = typed.rfind('=');
  rent::Quota quota{
      .gpus = Arguments({}, {{"--quota", typed.substr(equals + 1)}}).count("--quota", 0, cluster::kMaxGpus).value()};
  if (equals == std::string::npos) return quota;
  for (const std::string_view word : split(std::string_view(typed).substr(0, equals), '/'))
    quota.words.emplace_back(word);
  if (std::ranges::none_of(offers, [&](const offers::Offer& offer) { return quota.binds(offer); }))
    complain(fmt::format("--quota {} binds no offer; it takes providers, regions, instances, accelerators and markets",
                         quote(typed)));
  return quota;
}

std::map<std::string, rent::Terms> read_terms(const Arguments& arguments, const std::vector<offers::Offer>& offers) {
  std::optional<Seconds> lifetime = read_positive_time(arguments, "--spot-lifetime");
  std::optional<Seconds> wait = read_time(arguments, "--spot-wait");
  if (const auto path = arguments.text("--spot-trace")) {
    const goodput::SpotTrace trace = goodput::read_spot_trace(*path);
    lifetime = lifetime.value_or(Seconds(trace.instances / trace.preemption_rate()));
    wait = wait.value_or(trace.capacity_wait());
  }
  using rent::Terms;
  const std::array<std::pair<Seconds Terms::*, std::optional<Seconds>>, 6> times{
      {{&Terms::billing_unit, read_time(arguments, "--billing-unit")},
       {&Terms::minimum, read_time(arguments, "--billing-minimum")},
       {&Terms::startup, read_time(arguments, "--startup-time")},
       {&Terms::spot_lifetime, lifetime},
       {&Terms::spot_wait, wait},
       {&Terms::spot_notice, read_time(arguments, "--spot-notice")}}};
  const auto storage = arguments.number("--storage-price", 0, 1e6);

  std::map<std::string, Terms> all;
  for (const offers::Offer& offer : offers) {
    if (all.contains(offer.provider)) continue;
    Terms& terms = all[offer.provider] = rent::provider_terms(offer.provider);
    for (const auto& [field, typed] : times) terms.*field = typed.value_or(terms.*field);
    terms.storage_usd_per_gb_month = storage.value_or(terms.storage_usd_per_gb_month);
  }
  return all;
}

}  // namespace

OptionGroup workload_options() {
  return {"Job",
          {model_option(),
           {"--tokens", "N", "To train on, such as 10B"},
           {"--data", "PATH...", "In place of --tokens: shards, which are counted, or text, which is estimated"},
           {"--epochs", "X", "Passes over --data (1)"},
           {"--seq", "N", "Tokens in a sequence (4096)"},
           {"--global-batch", "N", "Sequences in a step (about 4M tokens' worth)"},
           {"--teacher", "MODEL", "Distil from this model, which runs forward on the same GPUs"},
           {"--experiments", "N", "Runs of this size, one after another, each started anew (1)"},
           {"--headroom", "X", "The share of each GPU's memory to keep free (0.05)"}}};
}

rent::Workload read_workload(const Arguments& arguments, model::Model model) {
  // With every precision, so that only the flags can be at fault here.
  cluster::Cluster any;
  for (const auto precision : all_values<cluster::Precision>()) any.accelerator.peak[precision] = FlopRate(1);
  estimate::Problem problem = read_problem(arguments, std::move(model), any, 1);
  rent::Workload workload{.model = std::move(problem.model),
                          .seq = problem.job.seq,
                          .global_batch = problem.job.global_batch,
                          .software = std::move(problem.software),
                          .precision = arguments.choice<cluster::Precision>("--precision"),
                          .fixed = read_layout(arguments),
                          .headroom = arguments.number("--headroom", 0, 0.9).value_or(0.05),
                          .experiments = arguments.count("--experiments", 1, 1'000'000).value_or(1)};
  if (const auto teacher = arguments.text("--teacher")) workload.teacher = model::load_model(*teacher);
  if (arguments.has("--tokens") == arguments.has("--data"))
    throw InputError(
        "give the length of the run with either --tokens or --data, as in --tokens 100M or --data chats.jsonl");
  if (arguments.has("--data")) {
    count_data(arguments, workload);
  } else {
    if (arguments.has("--epochs")) throw InputError("--epochs needs --data");
    workload.tokens = arguments.large_count("--tokens", 1, kMostTokens).value();
  }
  return workload;
}

Arguments vary(const Arguments& arguments, const std::string& change) {
  std::vector<Option> options = workload_options().options;
  for (const OptionGroup& group : {software_options(), layout_options("")})
    options.insert(options.end(), group.options.begin(), group.options.end());
  const std::string text(trim(change));
  if (text.empty()) throw InputError(R"(name a model or flags, such as "--method lora")");
  const std::size_t flags = text.starts_with('-') ? 0 : std::min(text.find(" -"), text.size());
  Arguments varied({}, parse_flags(text.substr(flags), options, "job"));
  if (flags > 0) varied.set_default("MODEL", meant_by(model_option(), std::string(trim(text.substr(0, flags)))));

  // A flag that the change makes pointless is not taken over.
  std::vector<std::string> dropped;
  if (varied.has("--tokens")) dropped = {"--data", "--epochs"};
  if (varied.has("--data")) dropped = {"--tokens"};
  if (varied.choice<framework::Method>("--method") == framework::Method::Full)
    dropped.insert(dropped.end(), {"--lora-rank", "--lora-targets"});
  for (const Option& option : options) {
    if (option.is_negatable()) {
      const auto on = arguments.toggle(option.flag());
      if (on && !varied.toggle(option.flag())) varied.set_default(option.spellings()[*on ? 0 : 1], "");
    } else if (arguments.has(option.name) && std::ranges::count(dropped, option.name) == 0) {
      varied.set_default(option.name, arguments[option.name]);
    }
  }
  return varied;
}

std::vector<OptionGroup> condition_options() {
  return {{"Limits",
           {{"--deadline", "WHEN", "To be done in 3d, or by friday, tomorrow, 2027-01-08 or 2027-01-08T17:00"},
            {"--budget", "USD", "The most that it may be expected to cost"},
            {"--quota", "[WHAT=]GPUS...", "The most GPUs of an offer, such as 64, H100=16 or aws/us-east-1/spot=8"},
            {"--[no-]spot", "", "Only spot offers (all markets)"}}},
          {"Terms (each provider's own, unless given)",
           {{"--startup-time", "TIME", "Billed before the first step (10min)"},
            {"--billing-unit", "TIME", "A bill is rounded up to this"},
            {"--billing-minimum", "TIME", "The least that a launch is billed for"},
            {"--storage-price", "USD", "For a GB of checkpoints in a month (0.023)"},
            {"--spot-lifetime", "TIME", "The mean time for which one spot node lasts (16.4h)"},
            {"--spot-wait", "TIME", "For capacity after a preemption (2.4h)"},
            {"--spot-trace", "FILE", "Take those two from a trace of live instances"},
            {"--spot-notice", "TIME", "The warning before a preemption"},
            {"--failure-rate", "X", fmt::format("Failures in 1,000 node-days ({})", goodput::kUsualFailureRate)},
            {"--checkpoint-time", "TIME", "For which a checkpoint holds up training (from its size)"},
            {"--restart-time", "TIME", "From a failure until training goes on (10min)"}}}};
}

rent::Conditions read_conditions(const Arguments& arguments, const std::vector<offers::Offer>& offers) {
  rent::Conditions conditions{
      .budget_usd = read_budget(arguments),
      .terms = read_terms(arguments, offers),
      .failure_rate = arguments.number("--failure-rate", 0, 1e6).value_or(goodput::kUsualFailureRate),
      .restart_time = read_time(arguments, "--restart-time").value_or(goodput::kUsualRestartTime),
      .checkpoint_time = read_time(arguments, "--checkpoint-time")};
  if (const auto typed = arguments.text("--deadline"))
    conditions.deadline = rent::parse_deadline(*typed, "--deadline", std::time(nullptr));
  for (const std::string& typed : arguments.list("--quota")) conditions.quotas.push_back(read_quota(typed, offers));
  return conditions;
}

}  // namespace caravan::cli
