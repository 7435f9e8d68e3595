// Benchmarks and topologies, through to a cluster file and a verdict.

#include <cmath>

#include "accept/judge.h"
#include "accept/report.h"
#include "base/error.h"
#include "base/report/output.h"
#include "calibrate/report.h"
#include "cluster/cluster_file.h"
#include "fuzz/support.h"
#include "importers/curves.h"

namespace caravan::fuzz {
namespace {

void check_curve(const cluster::CollectiveCurve& curve, const cluster::Cluster& cluster) {
  require(!curve.points.empty(), "a curve has a point");
  require(curve.ranks >= 0 && curve.ranks <= cluster::kMaxGpus && curve.nodes >= 0, "ranks are within their limit");
  for (const auto& point : curve.points) {
    require(point.time > Seconds(0) && std::isfinite(point.time.value()), "a measured time is finite");
    require(point.bus >= Bandwidth(0) && std::isfinite(point.bus.value()), "a measured rate is finite");
  }
  const auto time = importers::predict_time(cluster, curve, curve.points.back().size);
  require(std::isfinite(time.value_or(Seconds()).value()), "a predicted time is finite");
}

void check_calibration(const importers::Evidence& evidence, const std::optional<std::string>& base) {
  calibrate::CalibrationReport report{.evidence = evidence, .calibration = calibrate::calibrate(evidence, base)};
  try {
    report.calibration.cluster = cluster::parse_cluster(report.calibration.text(), "the result");
  } catch (const InputError& refusal) {
    require(false, fmt::format("a calibration can be read back: {}", refusal.what()));
  }
  for (const auto& curve : evidence.collectives) check_curve(curve, report.calibration.cluster);
  for (const auto& curve : evidence.transfers) check_curve(curve, report.calibration.cluster);
  require(!render(report).empty(), "a calibration has a report");
  require(!to_json(report).on_one_line().empty(), "a calibration has JSON");
}

}  // namespace

void consume(std::string_view input) {
  static const cluster::Cluster kCluster = cluster::load_cluster("dgx-h100");
  const importers::Evidence evidence = importers::read_evidence({as_file(input, "output")});
  // The input's length picks the base, since one calibration costs more than all the reading.
  const std::array<std::optional<std::string>, 3> bases{std::nullopt, "dgx-h100", "gb200-nvl72"};
  may_refuse([&] { check_calibration(evidence, bases.at(input.size() % bases.size())); });

  const accept::Spec spec{.nodes = 2, .gpus_per_node = 8, .gpu = "H100"};
  accept::Acceptance acceptance = accept::judge({}, evidence, kCluster, spec);
  accept::conclude(acceptance, spec, std::nullopt);
  for (const importers::Check& check : acceptance.checks)
    require(std::isfinite(check.measured.value_or(0) + check.expected.value_or(0)), "a check's figures are finite");
  require(!render(acceptance).empty(), "a verdict has a report");
}

}  // namespace caravan::fuzz
