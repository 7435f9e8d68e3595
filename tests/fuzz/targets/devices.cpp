// The state of GPUs and other tools' verdicts, through to alerts, metrics and a saved result.

#include <algorithm>
#include <cmath>

#include "accept/judge.h"
#include "accept/report.h"
#include "base/error.h"
#include "base/report/output.h"
#include "base/text.h"
#include "fuzz/support.h"
#include "monitor/report.h"

namespace caravan::fuzz {
namespace {

void watch(const importers::Evidence& evidence) {
  const monitor::Snapshot snapshot{.devices = evidence.devices,
                                   .kernel_logs = evidence.kernel_logs,
                                   .alerts = importers::hardware_alerts(evidence.devices, evidence.kernel_logs)};
  require(render(snapshot).find('\x1b') == std::string::npos, "a file cannot steer the terminal");
  require(!to_json(snapshot).on_one_line().empty(), "a snapshot has JSON");
  const std::string metrics = monitor::monitor_metrics(snapshot);
  for (const std::string_view line : split(metrics, '\n')) {
    if (line.starts_with("# ")) continue;
    require(line.starts_with("caravan_"), "a file cannot add a line to the metrics");
    require(!line.ends_with("nan") && !line.ends_with("inf"), "every metric is finite");
  }
}

void accept(const importers::Evidence& evidence) {
  const accept::Spec spec{.gpus_per_node = 2, .gpu = "H100", .versions = {{"driver", ">=550.54"}, {"dcgm", "4"}}};
  accept::Acceptance acceptance = accept::judge({}, evidence, std::nullopt, spec);
  accept::conclude(acceptance, spec, std::nullopt);
  require(render(acceptance).find('\x1b') == std::string::npos, "a verdict cannot steer the terminal");
  require(render(acceptance, Document::Form::Page).find("<script>x") == std::string::npos, "a file's text stays text");
  require(!accept::to_junit(acceptance).empty(), "a verdict has JUnit XML");
  std::optional<std::size_t> saved;
  const std::string result = as_file(to_json(acceptance).on_one_line(), "result.json");
  may_refuse([&] { saved = accept::load_baseline(result).size(); });
  require(saved == acceptance.checks.size(), "a saved result serves as a baseline");
}

}  // namespace

void consume(std::string_view input) {
  const importers::Evidence evidence = importers::read_evidence({as_file(input, "output")});
  watch(evidence);
  accept(evidence);
}

}  // namespace caravan::fuzz
