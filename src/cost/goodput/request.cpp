#include "cost/goodput/request.h"

#include "base/math.h"
#include "cost/goodput/traces.h"

namespace caravan::goodput {
namespace {

constexpr double kExamplePrice = 2;

void choose_failures(const Partial<RunRequest>& request, RunTerms& terms) {
  terms.failure_rate = request->failure_rate;
  terms.repair_time = request->repair_time;
  bool repair_is_known = request.has(&RunRequest::repair_time);
  if (request->fault_trace) {
    const FaultTrace trace = read_fault_trace(*request->fault_trace, request->fault_trace_nodes.value());
    terms.failure_rate = trace.failure_rate;
    if (const std::optional<Seconds> traced = trace.repair_time; traced && !repair_is_known) {
      terms.repair_time = *traced;
      repair_is_known = true;
    }
    terms.assumed.push_back(fmt::format("Nodes fail as in the trace: {} in {:.0f} days. Each stops the job.",
                                        counted(trace.faults, "fault"), trace.days));
  } else if (!request.has(&RunRequest::failure_rate)) {
    terms.assumed.emplace_back("Nodes fail as often as in Llama 3's training (--failure-rate).");
  }
  terms.hazards.failure_rate = failure_rate(terms.failure_rate, terms.nodes);
  terms.hazards.restart_time = request->restart_time;
  if (!request.has(&RunRequest::restart_time))
    terms.assumed.push_back(fmt::format("A restart takes {} (--restart-time).", to_string(request->restart_time)));
  if (!repair_is_known)
    terms.assumed.push_back(fmt::format("A repair takes {} (--repair-time).", to_string(terms.repair_time)));
  terms.spares = request->spares;
  if (!terms.spares) terms.assumed.emplace_back("A failed node is replaced at once, at no cost (--spares).");
}

void choose_checkpoints(const RunRequest& request, const estimate::Problem& problem, RunTerms& terms) {
  terms.checkpoint_size = checkpoint_size(problem);
  terms.hazards.checkpoint_time =
      request.checkpoint_time.value_or(checkpoint_time(terms.checkpoint_size, problem.cluster, terms.nodes));
  terms.hazards.interval = request.checkpoint_interval;
  if (request.checkpoint_time) return;
  terms.assumed.push_back(
      fmt::format("Training waits while a checkpoint is written, at {} (--checkpoint-time).",
                  problem.cluster.storage_bandwidth
                      ? "the cluster's storage_bandwidth"
                      : to_string(kAssumedStoragePerNode) + " a node, since the cluster gives no storage_bandwidth"));
}

void choose_waits(const RunRequest& request, RunTerms& terms) {
  Hazards& hazards = terms.hazards;
  hazards.time_limit = request.time_limit;
  hazards.queue_wait = request.queue_wait;
  hazards.notice = request.spot_notice;
  if (!request.spot_trace) return;
  const SpotTrace trace = read_spot_trace(*request.spot_trace);
  hazards.preemption_rate = trace.preemption_rate();
  hazards.capacity_wait = trace.capacity_wait();
  terms.assumed.push_back(fmt::format("The job fares as the trace's {} did: all up {:.0f}% of {}, with {}.",
                                      counted(trace.instances, "spot instance"), 100 * trace.availability(),
                                      to_string(trace.length), counted(trace.drops, "drop")));
}

}  // namespace

void list_settings(Settings& settings, TariffRequest& request) {
  settings.add("--gpu-price", request.usd_per_hour, "USD", "For one GPU-hour")
      .range(0, 1e6)
      .by_default(fmt::format("{}, as an example", kExamplePrice));
  settings.add("--gpu-power", request.watts, "WATTS", "For one GPU, with as much of its host and cooling as you count")
      .range(1, 1e6)
      .by_default("the chip's rating");
}

Tariff choose_tariff(const TariffRequest& request, const cluster::Accelerator& device,
                     std::vector<std::string>& assumed) {
  const std::optional<double> rating = rated_watts(device);
  const Tariff tariff{.usd_per_hour = request.usd_per_hour.value_or(kExamplePrice),
                      .watts = request.watts.value_or(rating.value_or(kAssumedWatts))};
  if (!request.usd_per_hour) {
    assumed.push_back(
        fmt::format("The price of ${} a GPU-hour is an example, the same for every GPU (--gpu-price).", kExamplePrice));
  }
  if (!request.watts) {
    assumed.push_back(fmt::format("Each {} draws {:g} W, {}; hosts and cooling are left out (--gpu-power).",
                                  device.noun(), tariff.watts, rating ? "its rating" : "for want of a rating"));
  }
  return tariff;
}

Settings::Row list_failure_rate(Settings& settings, double& rate) {
  return settings.add("--failure-rate", rate, "RATE", "Failures in 1,000 node-days").range(0, 1e9);
}

Settings::Row list_tokens(Settings& settings, std::optional<std::int64_t>& tokens, std::string_view help) {
  return settings.add("--tokens", tokens, "N", help).range(1, static_cast<double>(kMostTokens));
}

Settings::Row list_checkpoint_time(Settings& settings, std::optional<Seconds>& time) {
  return settings.add("--checkpoint-time", time, "TIME", "For which a checkpoint holds up training")
      .by_default("from the storage");
}

Settings::Row list_restart_time(Settings& settings, Seconds& time) {
  return settings.add("--restart-time", time, "TIME", "From an interruption until training goes on");
}

Settings::Row list_spot_trace(Settings& settings, std::optional<std::string>& path) {
  return settings.add("--spot-trace", path, "FILE", "Take preemptions and waits from a record of spot instances")
      .input();
}

void list_settings(Settings& settings, RunRequest& request) {
  settings.group("The whole run");
  list_tokens(settings, request.tokens, "Predict the duration, energy and cost of training on this many, such as 15T");
  const std::size_t first = settings.size();
  list_failure_rate(settings, request.failure_rate);
  settings
      .add("--fault-trace", request.fault_trace, "FILE",
           "Take the failure rate and the repair time from a record of faults")
      .input()
      .excludes("--failure-rate")
      .needs("--fault-trace-nodes");
  settings
      .add("--fault-trace-nodes", request.fault_trace_nodes, "N",
           "How many nodes that record covers, healthy ones included")
      .range(1, cluster::kMaxGpus)
      .needs("--fault-trace");
  list_checkpoint_time(settings, request.checkpoint_time);
  settings.add("--checkpoint-interval", request.checkpoint_interval, "TIME", "Of training between checkpoints")
      .positive()
      .by_default("the best");
  list_restart_time(settings, request.restart_time);
  settings
      .add("--spares", request.spares, "N",
           "Spare nodes, which are paid for; with none left, the job waits for a repair")
      .range(0, cluster::kMaxGpus);
  settings.add("--repair-time", request.repair_time, "TIME", "For which a failed node is out of service");
  settings.add("--time-limit", request.time_limit, "TIME", "The longest job that the queue allows").positive();
  settings.add("--queue-wait", request.queue_wait, "TIME", "Before each further turn in the queue")
      .needs("--time-limit");
  list_spot_trace(settings, request.spot_trace);
  list_spot_notice(settings, request.spot_notice).needs("--spot-trace");
  settings.include(request.tariff);
  for (std::size_t i = first; i < settings.size(); ++i) settings.edit(settings[i].name).needs("--tokens");
}

std::optional<RunTerms> choose_terms(const Partial<RunRequest>& request, const estimate::Problem& problem) {
  if (!request->tokens) return std::nullopt;
  RunTerms terms{.tokens = *request->tokens, .nodes = ceil_div(problem.job.gpus, problem.cluster.gpus_per_node)};
  choose_failures(request, terms);
  choose_checkpoints(*request, problem, terms);
  choose_waits(*request, terms);
  terms.tariff = choose_tariff(request->tariff, problem.cluster.accelerator, terms.assumed);
  return terms;
}

}  // namespace caravan::goodput
