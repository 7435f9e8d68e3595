#include "cli/run_options.h"

#include "base/math.h"
#include "base/text.h"
#include "cost/goodput/traces.h"

namespace caravan::cli {
namespace {

using goodput::RunTerms;

void require_beside(const Arguments& arguments, const std::string& flag, const std::string& needed) {
  if (arguments.has(flag) && !arguments.has(needed)) throw InputError("{} needs {}", flag, needed);
}

void read_failures(const Arguments& arguments, RunTerms& terms) {
  refuse_together(arguments, "--failure-rate", "--fault-trace");
  require_beside(arguments, "--fault-trace", "--fault-trace-nodes");
  require_beside(arguments, "--fault-trace-nodes", "--fault-trace");
  std::optional<Seconds> repair_time = read_time(arguments, "--repair-time");
  terms.failure_rate = arguments.number("--failure-rate", 0, 1e7).value_or(goodput::kUsualFailureRate);
  if (const auto path = arguments.text("--fault-trace")) {
    const goodput::FaultTrace trace =
        goodput::read_fault_trace(*path, arguments.count("--fault-trace-nodes", 1, cluster::kMaxGpus).value_or(1));
    terms.failure_rate = trace.failure_rate;
    if (!repair_time) repair_time = trace.repair_time;
    terms.assumed.push_back(fmt::format("Nodes fail as in the trace: {} in {:.0f} days. Each stops the job.",
                                        counted(trace.faults, "fault"), trace.days));
  } else if (!arguments.has("--failure-rate")) {
    terms.assumed.emplace_back("Nodes fail as often as in Llama 3's training (--failure-rate).");
  }
  terms.hazards.failure_rate = goodput::failure_rate(terms.failure_rate, terms.nodes);
  terms.hazards.restart_time = read_time(arguments, "--restart-time").value_or(goodput::kUsualRestartTime);
  if (!arguments.has("--restart-time"))
    terms.assumed.push_back(fmt::format("A restart takes {} (--restart-time).", to_string(terms.hazards.restart_time)));

  constexpr Seconds kUsualRepair{5.5 * 86400};  // the mean of stepfun-ai/InfiniteHBD-Trace
  terms.repair_time = repair_time.value_or(kUsualRepair);
  if (!repair_time) terms.assumed.push_back(fmt::format("A repair takes {} (--repair-time).", to_string(kUsualRepair)));
  terms.spares = arguments.count("--spares", 0, cluster::kMaxGpus);
  if (!terms.spares) terms.assumed.emplace_back("A failed node is replaced at once, at no cost (--spares).");
}

void read_checkpoints(const Arguments& arguments, const estimate::Problem& problem, RunTerms& terms) {
  terms.checkpoint_size = goodput::checkpoint_size(problem);
  terms.hazards.checkpoint_time =
      read_time(arguments, "--checkpoint-time")
          .value_or(goodput::checkpoint_time(terms.checkpoint_size, problem.cluster, terms.nodes));
  terms.hazards.interval = read_positive_time(arguments, "--checkpoint-interval");
  if (arguments.has("--checkpoint-time")) return;
  terms.assumed.push_back(fmt::format(
      "Training waits while a checkpoint is written, at {} (--checkpoint-time).",
      problem.cluster.storage_bandwidth
          ? "the cluster's storage_bandwidth"
          : to_string(goodput::kAssumedStoragePerNode) + " a node, since the cluster gives no storage_bandwidth"));
}

void read_waits(const Arguments& arguments, RunTerms& terms) {
  require_beside(arguments, "--queue-wait", "--time-limit");
  require_beside(arguments, "--spot-notice", "--spot-trace");
  goodput::Hazards& hazards = terms.hazards;
  hazards.time_limit = read_positive_time(arguments, "--time-limit");
  hazards.queue_wait = read_time(arguments, "--queue-wait").value_or(Seconds(0));
  hazards.notice = read_time(arguments, "--spot-notice").value_or(Seconds(0));
  if (const auto path = arguments.text("--spot-trace")) {
    const goodput::SpotTrace trace = goodput::read_spot_trace(*path);
    hazards.preemption_rate = trace.preemption_rate();
    hazards.capacity_wait = trace.capacity_wait();
    terms.assumed.push_back(fmt::format("The job fares as the trace's {} did: all up {:.0f}% of {}, with {}.",
                                        counted(trace.instances, "spot instance"), 100 * trace.availability(),
                                        to_string(trace.length), counted(trace.drops, "drop")));
  }
}

}  // namespace

std::optional<Seconds> read_time(const Arguments& arguments, const std::string& name) {
  if (!arguments.has(name)) return std::nullopt;
  const Seconds time = parse_seconds(arguments[name], name);
  if (time > Seconds(100 * 365 * 86400.0))
    throw InputError("{} is {}, but must be at most 100 years", name, quote(arguments[name]));
  return time;
}

std::optional<Seconds> read_positive_time(const Arguments& arguments, const std::string& name) {
  const std::optional<Seconds> time = read_time(arguments, name);
  if (time == Seconds(0)) throw InputError("{} is {}, but must be above zero", name, quote(arguments[name]));
  return time;
}

void refuse_together(const Arguments& arguments, const std::string& one, const std::string& other) {
  if (arguments.has(one) && arguments.has(other)) throw InputError("give either {} or {}, not both", one, other);
}

Option csv_rows_option(const std::string& row) {
  return {"--csv", "", fmt::format("Print comma-separated values instead of text, a row for each {}", row)};
}

std::vector<Option> tariff_options() {
  return {
      {"--gpu-price", "USD", "For one GPU-hour (2, as an example)"},
      {"--gpu-power", "WATTS", "For one GPU, with as much of its host and cooling as you count (the chip's rating)"}};
}

goodput::Tariff read_tariff(const Arguments& arguments, const cluster::Accelerator& device,
                            std::vector<std::string>& assumed) {
  const std::optional<double> rating = goodput::rated_watts(device);
  const goodput::Tariff tariff{
      .usd_per_hour = arguments.number("--gpu-price", 0, 1e6).value_or(2),
      .watts = arguments.number("--gpu-power", 1, 1e6).value_or(rating.value_or(goodput::kAssumedWatts))};
  if (!arguments.has("--gpu-price"))
    assumed.emplace_back("The price of $2 a GPU-hour is an example, the same for every GPU (--gpu-price).");
  if (!arguments.has("--gpu-power")) {
    assumed.push_back(fmt::format("Each {} draws {:g} W, {}; hosts and cooling are left out (--gpu-power).",
                                  device.noun(), tariff.watts, rating ? "its rating" : "for want of a rating"));
  }
  return tariff;
}

OptionGroup run_options() {
  OptionGroup group{"The whole run",
                    {{"--tokens", "N", "Predict the duration, energy and cost of training on this many, such as 15T"},
                     {"--failure-rate", "RATE", "Failures in 1,000 node-days (3.8)"},
                     {"--fault-trace", "FILE", "Take the failure rate and the repair time from a record of faults"},
                     {"--fault-trace-nodes", "N", "How many nodes that record covers, healthy ones included"},
                     {"--checkpoint-time", "TIME", "For which a checkpoint holds up training (from the storage)"},
                     {"--checkpoint-interval", "TIME", "Of training between checkpoints (the best)"},
                     {"--restart-time", "TIME", "From an interruption until training goes on (10min)"},
                     {"--spares", "N", "Spare nodes, which are paid for; with none left, the job waits for a repair"},
                     {"--repair-time", "TIME", "For which a failed node is out of service (5.5d)"},
                     {"--time-limit", "TIME", "The longest job that the queue allows"},
                     {"--queue-wait", "TIME", "Before each further turn in the queue (0)"},
                     {"--spot-trace", "FILE", "Take preemptions and waits from a record of spot instances"},
                     {"--spot-notice", "TIME", "Of a preemption (0)"}}};
  for (const Option& option : tariff_options()) group.options.push_back(option);
  return group;
}

std::optional<RunTerms> read_run_terms(const Arguments& arguments, const estimate::Problem& problem) {
  for (const Option& option : run_options().options) require_beside(arguments, option.name, "--tokens");
  const auto tokens = arguments.large_count("--tokens", 1, 1'000'000'000'000'000'000);
  if (!tokens) return std::nullopt;
  RunTerms terms{.tokens = *tokens, .nodes = ceil_div(problem.job.gpus, problem.cluster.gpus_per_node)};
  read_failures(arguments, terms);
  read_checkpoints(arguments, problem, terms);
  read_waits(arguments, terms);
  terms.tariff = read_tariff(arguments, problem.cluster.accelerator, terms.assumed);
  return terms;
}

}  // namespace caravan::cli
