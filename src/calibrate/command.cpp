#include "calibrate/command.h"

#include <algorithm>
#include <filesystem>

#include "cluster/cluster_file.h"
#include "cluster/output_kind.h"

namespace caravan::calibrate {
namespace {

void refuse_if_useless(const importers::Evidence& evidence) {
  if (evidence.collectives.empty() && evidence.transfers.empty() && evidence.storage.empty() &&
      evidence.node_topologies.empty() && evidence.switch_topologies.empty() && evidence.devices.empty()) {
    const auto failed = std::ranges::find(evidence.verdicts, importers::Status::Fail, &importers::Check::status);
    if (failed != evidence.verdicts.end()) throw InputError("there is nothing to calibrate with; {}", failed->detail);
    const auto& first = evidence.files.front();
    throw InputError("{} ({}) holds no benchmark, topology or GPU to calibrate with", first.path, first.format);
  }
}

}  // namespace

void list_settings(Settings& settings, Request& request) {
  settings.group("Input");
  settings
      .add("FILE", request.files, "PATH...",
           "Output of nccl-tests, rccl-tests, OSU, fio or nvidia-smi, or a topology.conf")
      .input()
      .required();
  settings.add("--cluster", request.base, "PATH", "A cluster file or a preset to start from")
      .preset("clusters")
      .by_default("the standard node of the GPU in the files");
  settings
      .add("--predict", request.held_out, "PATH...",
           "Other tests of collectives, to set beside their prediction and not to fit")
      .input();
  settings.group("Output");
  settings.add("-o,--output", request.cluster_file, "PATH", "Save the cluster file").output(cluster::kClusterFile);
  request.output.list_json(settings);
}

CalibrationReport run_calibrate(const Request& request) {
  CalibrationReport report{.evidence = importers::read_evidence(request.files),
                           .path = request.cluster_file.value_or("")};
  refuse_if_useless(report.evidence);
  for (const std::string& path : request.held_out) {
    const importers::Evidence other = importers::read_evidence({path});
    if (other.collectives.empty()) throw InputError("--predict: {} holds no test of a collective", path);
    report.held_out.insert(report.held_out.end(), other.collectives.begin(), other.collectives.end());
    report.evidence.warnings.insert(report.evidence.warnings.end(), other.warnings.begin(), other.warnings.end());
  }

  report.calibration = calibrate(report.evidence, request.base);
  const std::string stem = std::filesystem::path(report.path).stem();
  report.calibration.cluster.name = stem.empty() ? "calibrated" : printable(decode_text(stem));
  const std::string text = report.calibration.text();
  // What is reported is what the planner will read.
  report.calibration.cluster = cluster::parse_cluster(text, "the calibrated cluster");
  if (request.cluster_file) write_text(report.path, text);
  return report;
}

}  // namespace caravan::calibrate
