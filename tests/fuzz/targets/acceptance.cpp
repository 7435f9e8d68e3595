// What a cluster is held to, a spec or a baseline.

#include <cmath>

#include "accept/judge.h"
#include "accept/report.h"
#include "base/report/output.h"
#include "fuzz/support.h"

namespace caravan::fuzz {
namespace {

importers::Evidence some_evidence() {
  importers::Evidence evidence;
  evidence.collectives = {
      {.name = "all_reduce", .ranks = 16, .nodes = 2, .points = {{kGiB, Seconds(0.01), Bandwidth(2e11)}}}};
  evidence.devices = {{.name = "NVIDIA H100", .driver_version = "550.54.15"}};
  evidence.verdicts = {{.name = "time_to_train", .measured = 60, .unit = importers::Unit::Time}};
  return evidence;
}

void hold_to(const accept::Spec& spec, const std::optional<std::vector<importers::Check>>& baseline) {
  for (const accept::Tolerance& one : {spec.model, spec.peers, spec.baseline})
    require(0 <= one.fail && one.fail <= one.warn && one.warn <= 1, "a check warns before it fails");
  accept::Acceptance acceptance = accept::judge({}, some_evidence(), std::nullopt, spec);
  accept::conclude(acceptance, spec, baseline);
  for (const importers::Check& check : acceptance.checks)
    require(std::isfinite(check.measured.value_or(0) + check.expected.value_or(0)), "a check's figures are finite");
  require(render(acceptance).find('\x1b') == std::string::npos, "a file cannot steer the terminal");
}

}  // namespace

void consume(std::string_view input) {
  const std::string path = as_file(input, "contract");
  may_refuse([&] { hold_to(accept::load_spec(path), std::nullopt); });
  hold_to({}, accept::load_baseline(path));
}

}  // namespace caravan::fuzz
