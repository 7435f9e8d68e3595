// What a cluster is held to, a spec or a baseline, and the requests that the monitor answers.

#include <cmath>

#include "fuzz/support.h"
#include "health/accept/judge.h"
#include "health/monitor/request.h"
#include "report/accept_report.h"

namespace caravan::fuzz {
namespace {

health::Evidence some_evidence() {
  health::Evidence evidence;
  evidence.collectives = {
      {.name = "all_reduce", .ranks = 16, .nodes = 2, .points = {{kGiB, Seconds(0.01), Bandwidth(2e11)}}}};
  evidence.devices = {{.name = "NVIDIA H100", .driver_version = "550.54.15"}};
  evidence.verdicts = {{.name = "time_to_train", .measured = 60, .unit = health::Unit::Time}};
  return evidence;
}

void hold_to(const health::Spec& spec, const std::optional<std::vector<health::Check>>& baseline) {
  for (const health::Tolerance& one : {spec.model, spec.peers, spec.baseline})
    require(0 <= one.fail && one.fail <= one.warn && one.warn <= 1, "a check warns before it fails");
  health::Acceptance acceptance = health::judge({}, some_evidence(), std::nullopt, spec);
  health::conclude(acceptance, spec, baseline);
  for (const health::Check& check : acceptance.checks)
    require(std::isfinite(check.measured.value_or(0) + check.expected.value_or(0)), "a check's figures are finite");
  require(report::accept_text(acceptance).find('\x1b') == std::string::npos, "a file cannot steer the terminal");
}

void ask(std::string_view request) {
  const auto reply = health::reply_to(request);
  require(reply || request.size() < health::kMostRequestBytes, "a request cannot grow without end");
  if (reply && reply->has_metrics)
    require(request.starts_with("GET /metrics") || request.starts_with("HEAD /metrics"), "one path is served");
  const auto early = health::reply_to(request.substr(0, request.size() / 2));
  require(!early || (reply && reply->status == early->status), "how a request is cut into packets does not matter");
}

}  // namespace

void consume(std::string_view input) {
  ask(input);
  const std::string path = as_file(input, "contract");
  may_refuse([&] { hold_to(health::load_spec(path), std::nullopt); });
  hold_to({}, health::load_baseline(path));
}

}  // namespace caravan::fuzz
