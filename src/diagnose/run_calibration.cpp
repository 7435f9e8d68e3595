#include "diagnose/run_calibration.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cluster/cluster_file.h"
#include "estimate/estimator.h"

namespace caravan::diagnose {
namespace {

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
