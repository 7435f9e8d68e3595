#include "diagnose/diagnosis.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "estimate/settled.h"
#include "launch/advice.h"
#include "launch/target.h"
#include "model/totals.h"
#include "search/limits.h"
#include "search/pick.h"

namespace caravan::diagnose {
namespace {

using schedule::Phase;

using Sentences = std::vector<std::string>;

/// Below this share of a step, a difference is not worth a sentence or a restart.
constexpr double kNotable = 0.03;

Seconds timer(const Measurement& measured, std::string_view name) {
  const auto found = std::ranges::find(measured.timers, name, &Timer::name);
  return found == measured.timers.end() ? Seconds(0) : found->time;
}

void add_from_log(const Measurement& measured, Sentences& found) {
  if (const auto& [count, lost, period] = measured.spikes; count > 0) {
    found.push_back(fmt::format(
        "{} at least 10% slower than the median lost {:.1f}% of the time. {}", counted(count, "report"), 100 * lost,
        period ? fmt::format("They come every {} steps, as checkpoints, evaluation and garbage collection do.", *period)
               : "Look at storage, other jobs on the network, and checkpoints."));
  }
  if (measured.drift > kNotable) {
    found.push_back(
        fmt::format("Steps get {:.0f}% slower over the run, as with heat, fragmentation or drifting routing.",
                    100 * measured.drift));
  }
  if (const double share = timer(measured, "batch-generator") / measured.step_time; share > kNotable) {
    found.push_back(fmt::format("The log's timers show {:.0f}% of a step spent on fetching data.", 100 * share));
  }
  if (measured.clock_step_time && std::abs(*measured.clock_step_time / measured.step_time - 1) > 0.1) {
    found.push_back(fmt::format("By the timestamps a step takes {}; check --gpus, --seq and --global-batch.",
                                to_string(*measured.clock_step_time)));
  }
}

void add_from_timers(const Measurement& measured, const Comparison& comparison, Sentences& found) {
  const Seconds forward = timer(measured, "forward-compute");
  const Seconds backward = timer(measured, "backward-compute");
  // A backward pass is two forward passes' work, and three if it repeats the forward pass.
  if (forward > Seconds(0) && backward > 2.6 * forward &&
      comparison.predicted.layout.recompute == layout::Recompute::None) {
    found.push_back(fmt::format("Backward takes {:.1f} times as long as forward, which suggests --recompute full.",
                                backward / forward));
  }
  const Seconds optimizer = timer(measured, "optimizer");
  const schedule::PhaseTimes& phases = comparison.predicted.phases;
  // Megatron's timer takes in the gathering of the updated weights.
  const Seconds expected = phases[Phase::Optimizer] + phases[Phase::Offload] + phases[Phase::GradientSync];
  if (optimizer - expected > kNotable * measured.step_time) {
    found.push_back(fmt::format("The optimizer takes {}, where at most {} is predicted.", to_string(optimizer),
                                to_string(expected)));
  }
}

void add_causes_of_slowness(const Comparison& comparison, Sentences& found) {
  const auto& [model, cluster, job, software, limits, lessons] = comparison.problem;
  const schedule::PhaseTimes& phases = comparison.predicted.phases;
  if (model.experts() > 0 && software.routing == framework::Routing::Balanced) {
    found.emplace_back(
        "Expert loads may be uneven: even ones were assumed, and --routing dropless predicts uneven ones.");
  }
  const Seconds links = phases[Phase::AllToAll] + phases[Phase::GradientSync] + phases[Phase::TensorParallel] +
                        phases[Phase::ContextParallel] + phases[Phase::Sharding];
  // Past ten times, a slower link is a worse guess than overlap that fails.
  if (job.gpus > 1 && 10 * links > comparison.unexplained) {
    found.push_back(fmt::format("Communication that takes {:.1f} times as long as predicted would explain the gap.",
                                1 + comparison.unexplained / links));
  } else if (job.gpus > cluster.gpus_per_node) {
    found.emplace_back(
        "Little communication is predicted to be exposed; failed overlap or a slow network would add more.");
  }
  const Seconds compute = phases[Phase::Forward] + phases[Phase::Backward];
  found.push_back(
      fmt::format("Compute at {:.0f}% of the predicted speed would explain it: unfused kernels, or one "
                  "throttled {} that the others wait for.",
                  100 * (compute / (compute + comparison.unexplained)), cluster.accelerator.noun()));
  if (!cluster.storage_bandwidth)
    found.emplace_back("Waiting for data is not predicted: the cluster gives no storage rate.");
}

/// What the run does now, where `flags` would be faster.
std::string cause_of(std::string_view flags, const Comparison& comparison) {
  constexpr std::pair<std::string_view, std::string_view> kCauses[] = {
      {"--grouped-gemm", "Grouped GEMM is off"},
      {"--permute-fusion", "Permute fusion is off"},
      {"--ep-overlap", "The all-to-all of expert parallelism is not overlapped"},
      {"--tp-overlap", "The collectives of tensor parallelism are not overlapped"},
      {"--overlap", "No communication is overlapped"},
      {"--cuda-graphs", "The run uses no CUDA graphs"},
      {"--compile", "The model is not compiled"},
      {"--fused-loss", "The cross-entropy is not fused"},
      {"--attention", "Attention is not fused"}};
  for (const auto& [flag, cause] : kCauses) {
    if (flags.starts_with(flag)) return std::string(cause);
  }
  if (!flags.starts_with("--dispatch")) return fmt::format("The run lacks {}", flags);
  return fmt::format("The run uses the {} dispatcher",
                     name_of(estimate::dispatch_of(comparison.problem, comparison.predicted.layout)));
}

void add_slow_settings(const Comparison& comparison, Sentences& found) {
  const Seconds step_time = comparison.predicted.step_time;
  for (const plan::FasterSetting& setting : comparison.faster) {
    const Seconds cost = step_time - setting.step_time;
    found.push_back(fmt::format("{}, which costs {} a step ({:.0f}% of the prediction): {}.",
                                cause_of(setting.flags, comparison), to_string(cost), 100 * (cost / step_time),
                                setting.text()));
  }
}

void add_from_memory(const Measurement& measured, const Comparison& comparison, Sentences& found) {
  const cluster::Accelerator& device = comparison.problem.cluster.accelerator;
  const Bytes predicted = comparison.predicted.peak(&estimate::StageMemory::allocated);
  if (measured.peak_reserved > device.memory) {
    found.push_back(fmt::format("The run held {}, but {} has {}: check --cluster.", to_string(*measured.peak_reserved),
                                device.name, to_string(device.memory)));
  } else if (measured.peak_allocated > 1.25 * predicted) {
    found.emplace_back(
        "The run allocates much more than predicted, so a better layout that is near the limit may not fit.");
  }
}

void add_from_comparison(const Measurement& measured, const Comparison& comparison, Sentences& found) {
  if (comparison.mfu > 1) {
    found.emplace_back("No run is faster than the peak: the model, the job, the precision or the cluster is wrong.");
  } else if (!comparison.within_range && comparison.unexplained < Seconds(0)) {
    found.emplace_back("The run beats the predicted range: check the precision, the recomputation and the cluster.");
  } else if (!comparison.within_range) {
    add_causes_of_slowness(comparison, found);
  }
  if (!comparison.predicted.fits()) {
    found.push_back(
        fmt::format("The layout is predicted to be {} over memory, yet it ran: a memory saver may be missing.",
                    to_string(comparison.predicted.shortfall())));
  }
  add_from_memory(measured, comparison, found);
  add_from_timers(measured, comparison, found);
  add_slow_settings(comparison, found);
}

/// The run's own launch holds its model, so only the layout must be one that the framework can express.
void add_better_layout(Comparison& run, const framework::Software& software, const launch::Dialect& dialect) {
  estimate::Problem problem = run.problem;
  problem.software = software;
  problem.limits.headroom = search::default_headroom(problem);
  if (const launch::Target* const target = launch::target_of(software.framework)) problem.limits.launch = target->rule;
  std::vector<estimate::Plan> plans;
  try {
    plans = search::rank_for_launch(problem, {}, 1).plans;
  } catch (const InputError&) {
    return;  // no layout of this job can be launched, but the run is still worth its diagnosis
  }
  const estimate::Plan& best = plans.front();
  if (!best.fits() || best.step_time >= (1 - kNotable) * run.predicted.step_time) return;
  run.better = best;
  run.changes = launch::changes_between(launch::Planned{run.problem, run.predicted}, {problem, best}, dialect);
}

/// Beyond this, the run is not the one described.
constexpr double kLargestFactor = 10;

cluster::Cluster scaled(cluster::Cluster cluster, double factor) {
  // The least that a cluster file takes.
  constexpr double kLeast = 1e-3;
  const auto scale = [&](double& figure, double most) { figure = std::clamp(figure * factor, kLeast, most); };
  cluster::Accelerator& device = cluster.accelerator;
  // GEMMs run at the efficiency times the sustained share, so the latter takes what the former cannot.
  const double gemms = std::min(device.gemm.efficiency * device.gemm.sustained * factor, 1.0);
  scale(device.gemm.efficiency, 1);
  device.gemm.sustained = std::clamp(gemms / device.gemm.efficiency, kLeast, 1.5);
  scale(device.attention.efficiency, 1);
  scale(device.memory_efficiency, 1);
  scale(device.host_speed, 1e3);
  device.launch = device.launch / factor;
  for (cluster::Link& link : cluster.links) {
    scale(link.efficiency, 1);
    link.latency = link.latency / factor;
  }
  return cluster;
}

}  // namespace

Comparison compare(const estimate::Problem& problem, const layout::Layout& layout, Seconds step_time,
                   const framework::Software& for_others, const launch::Dialect& dialect) {
  Comparison result{problem, estimate::Estimator(problem).estimate(layout)};
  const estimate::Plan& predicted = result.predicted;
  const auto flops = [&](model::Masking masking) {
    return model::training_flops_per_token(problem.model, problem.job.seq, masking);
  };
  result.mfu = predicted.mfu * (predicted.step_time / step_time);
  result.unmasked_mfu = result.mfu * (flops(model::Masking::Unmasked) / flops(model::Masking::Causal));
  result.within_range = step_time >= predicted.fastest_likely && step_time <= predicted.slowest_likely;
  result.unexplained = step_time - predicted.step_time;
  result.faster = launch::faster_settings({problem, predicted}, dialect);
  add_better_layout(result, for_others, dialect);
  return result;
}

std::vector<std::string> findings(const Measurement& measured, const std::optional<Comparison>& comparison) {
  Sentences found;
  if (comparison) add_from_comparison(measured, *comparison, found);
  add_from_log(measured, found);
  return found;
}

RunCalibration calibrate_to_run(const Comparison& run, Seconds step_time) {
  const cluster::Cluster& base = run.problem.cluster;
  const auto refuse = [&](const std::string& cause) {
    throw InputError("cannot calibrate {} to a step of {}: {}; check the model, the job and the cluster", base.name,
                     to_string(step_time), cause);
  };
  if (run.mfu > 1) refuse(fmt::format("it is faster than the peak, at {:.0f}% MFU", 100 * run.mfu));
  estimate::Problem problem = run.problem;
  const auto predict = [&](double factor) {
    problem.cluster = scaled(base, factor);
    return estimate::Estimator(problem).estimate(run.predicted.layout).step_time;
  };
  double low = 1 / kLargestFactor;
  double high = kLargestFactor;
  if (const Seconds least = predict(high); step_time < least) {
    refuse("with every part at its peak a step takes " + to_string(least));
  }
  if (step_time > predict(low)) refuse(fmt::format("the hardware would be over {:g} times slower", kLargestFactor));
  while (high / low > 1 + 1e-6) {
    const double middle = std::sqrt(low * high);
    (predict(middle) > step_time ? low : high) = middle;
  }
  cluster::Cluster cluster = scaled(base, high);
  cluster.name += " (calibrated)";
  return {high, fmt::format("# Calibrated by `caravan diagnose` to a step of {} with {}.\n# Scaled by {:.4f}: {}.\n{}",
                            to_string(step_time), describe(run.predicted.layout, problem.job), high, kScaledFigures,
                            cluster::to_toml(cluster))};
}

}  // namespace caravan::diagnose
