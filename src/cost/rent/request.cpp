#include "cost/rent/request.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/presets.h"
#include "cluster/cluster_file.h"
#include "cost/goodput/traces.h"
#include "cost/rent/data_size.h"
#include "cost/rent/installation.h"
#include "data/source.h"
#include "launch/launchable.h"
#include "model/hub_id.h"
#include "model/request.h"
#include "plan/plan_file.h"

namespace caravan::rent {
namespace {

using framework::Software;

constexpr OutputKind kTaskFile{"task", ".yaml,.yml", "# Planned by Caravan"};
constexpr int kMostRows = 1'000'000'000;

/// Those of `names` that can launch the job on some chip. Between them, these two clusters have every feature.
std::vector<std::string> able_frameworks(const Workload& workload, const std::vector<std::string>& names) {
  const std::array clusters{cluster::load_cluster("dgx-b200"), cluster::load_cluster("dgx-h100")};
  std::vector<std::string> able;
  std::string reasons;
  for (const std::string& name : names) {
    std::string reason;
    const auto can_launch = [&](const cluster::Cluster& cluster) {
      try {
        make_candidate(workload, name, cluster);
        return true;
      } catch (const InputError& refusal) {
        if (reason.empty()) reason = refusal.what();
        return false;
      }
    };
    if (std::ranges::any_of(clusters, can_launch)) {
      able.push_back(name);
    } else if (workload.software.framework) {
      throw InputError("{}", reason);
    } else {
      reasons += fmt::format("\n  {}: {}", name, reason);
    }
  }
  if (!able.empty()) return able;
  // This refuses what is wrong under any framework.
  make_candidate(workload, "generic", clusters.front());
  throw InputError("no framework can launch this job; --framework generic prices it all the same{}", reasons);
}

/// Unless none is left then. Text can be tokenized for a framework that reads only shards.
void keep_readers(DataForm form, std::vector<std::string>& frameworks) {
  const auto cannot_read = [&](const std::string& name) {
    return !can_read(name, form) && only_form_for(name) != DataForm::Shards;
  };
  if (!std::ranges::all_of(frameworks, cannot_read)) std::erase_if(frameworks, cannot_read);
}

void count_data(const WorkloadRequest& request, Workload& workload) {
  const bool packs_whole = framework::load_framework(workload.frameworks.front()).base == launch::kOwnTrainer;
  const std::vector<data::Source> sources = data::find_sources(request.data, {});
  const DataSize size = measure_data(sources, workload.model.vocabulary, workload.seq, packs_whole);
  const double tokens = size.tokens * request.epochs.value_or(1);
  if (tokens < 1 || tokens > goodput::kMostTokens)
    throw InputError("--data {} gives {:.0f} tokens, but must give from 1 to 1e18", quote(data::some_of(request.data)),
                     tokens);
  workload.tokens = std::llround(tokens);
  workload.tokens_estimated = size.is_estimated;
  workload.sequences = size.sequences * request.epochs.value_or(1);
  for (const data::Source& source : sources) keep_readers(form_of(source), workload.frameworks);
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
  plan::list_headroom(settings, request.headroom);
  learn::list_measured(settings, request.measured);
}

void list_software_and_layout(Settings& settings, WorkloadRequest& request) {
  settings.include(request.problem.software);
  settings.edit("--framework").by_default("the best on each machine of those that can launch the job");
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

Workload make_workload(const WorkloadRequest& request, model::Config config) {
  model::Model model = model::read_model(config);
  const int seq = model::choose_seq(request.problem.seq, model);
  const framework::SoftwareRequest& software = request.problem.software;
  const bool is_fine_tune = launch::starts_from_weights(config, software.settings->method) ||
                            (model::HubId::parse(config.name) && !request.data.empty());
  Workload workload{.config = std::move(config),
                    .model = std::move(model),
                    .seq = seq,
                    .global_batch = request.problem.global_batch.value_or(layout::default_batch(seq, 1)),
                    .software = software,
                    .is_fine_tune = is_fine_tune,
                    .fixed = request.layout,
                    .headroom = request.headroom,
                    .experience = learn::read_experience(request.measured, request.problem),
                    .tokens = request.tokens.value_or(0),
                    .experiments = request.experiments};
  workload.frameworks = able_frameworks(
      workload, software.framework ? std::vector{*software.framework}
                                   : launch::frameworks_to_choose_among(cluster::DeviceKind::Gpu, is_fine_tune));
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
