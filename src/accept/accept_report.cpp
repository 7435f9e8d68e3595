#include "accept/accept_report.h"

#include <algorithm>

#include "base/files.h"
#include "base/names.h"

#include "accept/judge.h"
#include "base/report/markup.h"
#include "base/report/table.h"

namespace caravan::accept {
namespace {

using importers::Acceptance;
using importers::Check;
using importers::Status;

std::int64_t tally(const Acceptance& acceptance, Status status) {
  return std::ranges::count(acceptance.checks, status, &Check::status);
}

Json check_json(const Check& check) {
  return Json::object({{"layer", name_of(check.layer)},
                       {"name", check.name},
                       {"subject", check.qualifier},
                       {"status", name_of(check.status)},
                       {"measured", check.measured},
                       {"expected", check.expected},
                       {"unit", name_of(check.unit)},
                       {"detail", check.detail}});
}

Json cost_json(const Acceptance& acceptance) {
  if (!acceptance.cost) return {};
  const auto& [job, healthy, degraded] = *acceptance.cost;
  return Json::object({{"job", job},
                       {"healthy_step_time_s", healthy},
                       {"degraded_step_time_s", degraded},
                       {"slowdown", degraded / healthy - 1}});
}

/// XML takes neither control characters nor bytes that are not UTF-8.
std::string xml_text(const std::string& text) { return printable(decode_text(printable(text))); }

/// One suite. JUnit has no warnings, so they pass with their text as output.
html::Html suite(std::string_view name, const std::vector<Check>& checks) {
  html::Html cases;
  for (const Check& check : checks) {
    std::string message = xml_text(check.detail);
    if (check.measured) message += fmt::format("; measured {}", figure_text(check.measured, check.unit));
    if (check.expected) message += fmt::format(", expected {}", figure_text(check.expected, check.unit));
    const html::Html outcome = check.status == Status::Fail ? html::element("failure", {{"message", message}})
                               : check.status == Status::Skipped
                                   ? html::element("skipped", {{"message", message}})
                                   : html::tag("system-out", fmt::format("{}: {}", name_of(check.status), message));
    cases += html::element(
        "testcase", {{"classname", fmt::format("accept.{}", name)}, {"name", xml_text(check_title(check))}}, outcome);
    cases += "\n";
  }
  const auto count = [&](Status status) { return std::to_string(std::ranges::count(checks, status, &Check::status)); };
  return html::element("testsuite",
                       {{"name", std::string(name)},
                        {"tests", std::to_string(checks.size())},
                        {"failures", count(Status::Fail)},
                        {"errors", "0"},
                        {"skipped", count(Status::Skipped)}},
                       html::Html("\n") + cases) +
         "\n";
}

}  // namespace

std::string check_title(const Check& check) {
  return check.qualifier.empty() ? check.name : fmt::format("{} ({})", check.name, check.qualifier);
}

std::string verdict_text(const Acceptance& acceptance) {
  const std::int64_t skipped = tally(acceptance, Status::Skipped);
  const bool idle = acceptance.judged_nothing() && acceptance.unmet.empty();
  std::string text = fmt::format("{}: {} passed, {} warned, {} failed, {} skipped.",
                                 idle                    ? "Nothing was judged"
                                 : acceptance.accepted() ? "Accepted"
                                                         : "Not accepted",
                                 tally(acceptance, Status::Pass), tally(acceptance, Status::Warn),
                                 tally(acceptance, Status::Fail), skipped);
  if (!acceptance.unmet.empty())
    text += fmt::format(" Required, but skipped or inconclusive: {}.", join(acceptance.unmet));
  if (acceptance.accepted() && !acceptance.unchecked.empty())
    text += fmt::format(" Not checked: {}.", join(acceptance.unchecked));
  return text;
}

std::string cost_text(const importers::JobCost& cost) {
  if (cost.degraded_step <= cost.healthy_step) {
    return fmt::format("Predicted for {}: a step takes {}, and nothing that was found slows it.", cost.job,
                       to_string(cost.healthy_step));
  }
  return fmt::format("Predicted for {}: a step takes {} in place of {}, or {} longer.", cost.job,
                     to_string(cost.degraded_step), to_string(cost.healthy_step),
                     percent(cost.degraded_step / cost.healthy_step - 1));
}

std::string accept_text(const Acceptance& acceptance) {
  Table table({"<Layer", "<Check", "<Status", "Measured", "Expected", "<Detail"});
  for (const Check& check : acceptance.checks) {
    table.add({std::string(name_of(check.layer)), printable(check_title(check)),
               std::string(check.status == Status::Fail ? "FAIL" : name_of(check.status)),
               figure_text(check.measured, check.unit), figure_text(check.expected, check.unit),
               printable(check.detail)});
  }
  std::string text = fmt::format("{}\n{}\n", table.render(), printable(verdict_text(acceptance)));
  if (acceptance.cost) {
    text += printable(cost_text(*acceptance.cost)) + '\n';
  } else if (acceptance.degradation != importers::Degradation{}) {
    text += "Add --model or --plan to see what the slow parts cost a job.\n";
  }
  return text;
}

Json accept_json(const Acceptance& acceptance) {
  Json checks = Json::list();
  for (const Check& check : acceptance.checks) checks.push(check_json(check));
  Json pairs = Json::list();
  for (const cluster::Survey::Pair& pair : acceptance.pairs) {
    pairs.push(Json::object({{"from", pair.from},
                             {"to", pair.to},
                             {"bandwidth_bytes_per_s", pair.bandwidth},
                             {"latency_s", pair.latency}}));
  }
  return Json::object({{"version", kResultVersion},
                       {"accepted", acceptance.accepted()},
                       {"required_but_skipped", acceptance.unmet},
                       {"not_checked", acceptance.unchecked},
                       {"checks", std::move(checks)},
                       {"hosts", acceptance.hosts},
                       {"pairs", std::move(pairs)},
                       {"cost", cost_json(acceptance)}});
}

std::string accept_junit(const Acceptance& acceptance) {
  html::Html suites = "\n";
  for (const importers::Layer layer : all_values<importers::Layer>()) {
    std::vector<Check> checks = acceptance.checks;
    std::erase_if(checks, [&](const Check& check) { return check.layer != layer; });
    if (!checks.empty()) suites += suite(name_of(layer), checks);
  }
  std::vector<Check> unmet;
  for (const std::string& name : acceptance.unmet)
    unmet.push_back(
        {.name = name, .status = Status::Fail, .detail = "the spec requires it, but it was skipped or inconclusive"});
  if (unmet.empty() && acceptance.judged_nothing())
    unmet.push_back({.name = "any check", .status = Status::Fail, .detail = "nothing was judged"});
  if (!unmet.empty()) suites += suite("required", unmet);
  return fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n",
                     html::element("testsuites", {{"name", "caravan accept"}}, suites).markup());
}

}  // namespace caravan::accept
