#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "calibrate/calibration_report.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cluster/cluster_file.h"

namespace caravan::cli {
namespace {

ExitCode run(const Arguments& arguments) {
  calibrate::CalibrationReport report;
  report.path = arguments.text("--output").value_or("");
  report.evidence = importers::read_evidence(arguments.list("FILE"));
  const importers::Evidence& evidence = report.evidence;
  if (evidence.collectives.empty() && evidence.transfers.empty() && evidence.storage.empty() &&
      evidence.node_topologies.empty() && evidence.switch_topologies.empty() && evidence.devices.empty()) {
    const auto failed = std::ranges::find(evidence.verdicts, importers::Status::Fail, &importers::Check::status);
    if (failed != evidence.verdicts.end()) throw InputError("there is nothing to calibrate with; {}", failed->detail);
    const auto& first = evidence.files.front();
    throw InputError("{} ({}) holds no benchmark, topology or GPU to calibrate with", first.path, first.format);
  }
  for (const std::string& path : arguments.list("--predict")) {
    const importers::Evidence other = importers::read_evidence({path});
    if (other.collectives.empty()) throw InputError("--predict: {} holds no test of a collective", path);
    report.held_out.insert(report.held_out.end(), other.collectives.begin(), other.collectives.end());
    report.evidence.warnings.insert(report.evidence.warnings.end(), other.warnings.begin(), other.warnings.end());
  }

  report.calibration = calibrate::calibrate(evidence, arguments.text("--cluster"));
  const std::string stem = std::filesystem::path(report.path).stem();
  report.calibration.cluster.name = stem.empty() ? "calibrated" : printable(decode_text(stem));
  const std::string text = report.calibration.text();
  // What is reported is what the planner will read.
  report.calibration.cluster = cluster::parse_cluster(text, "the calibrated cluster");
  if (arguments.has("--output")) write_text(report.path, text);
  print(arguments.has("--json") ? calibrate::calibration_json(report).indented() + '\n'
                                : calibrate::calibration_text(report));
  return ExitCode::Done;
}

}  // namespace

Command calibrate_command() {
  return {"calibrate",
          "Make a cluster file from benchmarks that you already have",
          "caravan calibrate all_reduce.log topo.txt -o ours.toml",
          {{"Input",
            {{"FILE", "PATH...", "Output of nccl-tests, rccl-tests, OSU, fio or nvidia-smi, or a topology.conf", true},
             {"--cluster", "PATH", "A cluster file or a preset to start from (the usual node of the GPU in the files)"},
             {"--predict", "PATH...", "Other tests of collectives, to set beside their prediction and not to fit"}}},
           {"Output", {{"-o,--output", "PATH", "Save the cluster file"}, json_option()}}},
          run};
}

}  // namespace caravan::cli
