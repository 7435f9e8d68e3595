#include "accept/report.h"

#include <fmt/chrono.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "accept/judge.h"
#include "accept/peers.h"
#include "base/files.h"
#include "base/math.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/table.h"

namespace caravan::accept {
namespace {

using cluster::Survey;
using html::Html;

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
  if (!acceptance.slowdown) return {};
  const auto& [job, healthy, degraded] = *acceptance.slowdown;
  return Json::object({{"job", job},
                       {"healthy_step_time_s", healthy},
                       {"degraded_step_time_s", degraded},
                       {"slowdown", degraded / healthy - 1}});
}

/// XML takes neither control characters nor bytes that are not UTF-8.
std::string xml_text(const std::string& text) { return printable(decode_text(printable(text))); }

/// One suite. JUnit has no warnings, so they pass with their text as output.
Html suite(std::string_view name, const std::vector<Check>& checks) {
  Html cases;
  for (const Check& check : checks) {
    std::string message = xml_text(check.detail);
    if (check.measured) message += fmt::format("; measured {}", figure_text(check.measured, check.unit));
    if (check.expected) message += fmt::format(", expected {}", figure_text(check.expected, check.unit));
    const Html outcome = check.status == Status::Fail ? html::element("failure", {{"message", message}})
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
                       Html("\n") + cases) +
         "\n";
}

Html summary_section(const Acceptance& acceptance) {
  std::vector<std::string> faults;
  for (const Status status : {Status::Fail, Status::Warn}) {
    for (const Check& check : acceptance.checks) {
      if (check.status == status)
        faults.push_back(fmt::format("{} {}s: {}", check_title(check), name_of(status), check.detail));
    }
  }
  Html content = faults.empty() ? Html() : html::bullets(faults);
  if (acceptance.slowdown) content += html::tag("p", cost_text(*acceptance.slowdown));
  const std::string verdict = verdict_text(acceptance);
  return html::section("summary", acceptance.accepted() ? Html(verdict) : html::styled("span", "alarm", verdict),
                       "A skipped check says nothing of the cluster.", content);
}

std::string in_utc(std::time_t moment) { return fmt::format("{:%Y-%m-%d %H:%M} UTC", fmt::gmtime(moment)); }

/// A page is filed and passed on, so it says when it was made and of which machines.
Html scope_section(const Acceptance& acceptance, std::time_t judged_at) {
  std::vector<std::pair<std::string, std::string>> facts{
      {"Date", in_utc(judged_at)},
      {acceptance.hosts.empty() ? "Hosts" : fmt::format("Hosts ({})", acceptance.hosts.size()),
       acceptance.hosts.empty() ? "The evidence names none" : join(acceptance.hosts)}};
  if (acceptance.files.empty()) facts.emplace_back("Evidence", "A live run");
  for (const std::string& path : acceptance.files) {
    struct stat status {};
    const bool dated = stat(path.c_str(), &status) == 0;
    facts.emplace_back("Evidence", dated ? fmt::format("{}, last changed {}", path, in_utc(status.st_mtime)) : path);
  }
  return html::section("scope", "What was judged", "", html::facts(facts));
}

Html layer_section(const Acceptance& acceptance, Layer layer) {
  std::vector<html::Column> columns{
      {"<Check", {}}, {"<Status", {}}, {"Measured", {}}, {"Expected", {}}, {"<Detail", {}}};
  for (const Check& check : acceptance.checks) {
    if (check.layer != layer) continue;
    const std::string_view style = check.status >= Status::Warn ? "alarm" : check.status == Status::Pass ? "" : "note";
    columns[0].cells.push_back(html::styled("span", "prose", check_title(check)));
    columns[1].cells.push_back(html::styled("span", style, name_of(check.status)));
    columns[2].cells.emplace_back(figure_text(check.measured, check.unit));
    columns[3].cells.emplace_back(figure_text(check.expected, check.unit));
    columns[4].cells.push_back(html::styled("span", "prose", check.detail));
  }
  if (columns[0].cells.empty()) return {};
  constexpr std::array kTitles{"Hardware", "Network", "Storage", "Training"};
  return html::section(name_of(layer), kTitles.at(static_cast<std::size_t>(layer)), "", html::table(columns));
}

Html map_section(const Acceptance& acceptance) {
  if (acceptance.pairs.empty()) return {};
  constexpr int kMostCells = 64;
  const int nodes = static_cast<int>(acceptance.hosts.size());
  const int merged = ceil_div(nodes, kMostCells);
  const int side = ceil_div(nodes, merged);
  const auto host = [&](int node) -> const std::string& { return acceptance.hosts.at(static_cast<std::size_t>(node)); };

  std::map<std::pair<int, int>, Survey::Pair> cells;
  std::vector<double> speeds;
  for (const Survey::Pair& pair : acceptance.pairs) {
    Survey::Pair& slowest = cells.try_emplace({pair.from / merged, pair.to / merged}, pair).first->second;
    if (pair.bandwidth < slowest.bandwidth) slowest = pair;
    speeds.push_back(pair.bandwidth.value());
  }
  // One slow node of three is in two pairs of three, so the median pair may be a slow one.
  const double median = typical(speeds);
  std::erase_if(speeds, [&](double speed) { return speed < median; });
  const Bandwidth usual(nodes == 3 ? std::ranges::max(speeds) : typical(speeds));

  std::vector<std::string> labels;
  html::Axis columns{.title = "To node", .to = static_cast<double>(side), .grid = false};
  const int stride = ceil_div(side, 16);
  for (int i = 0; i < side; ++i) {
    labels.push_back(fmt::format("{} {:.10}", i * merged, host(i * merged)));
    if (i % stride == 0) columns.ticks.push_back({i + 0.5, std::to_string(i * merged)});
  }
  html::Chart chart(columns, html::row_axis("", labels, static_cast<std::size_t>(stride)),
                    std::min(40.0 * side, 640.0));
  const std::vector<html::Series> key{{"85% or more", "sky"}, {"70% to 85%", "yellow"}, {"Under 70%", "red"}};
  for (const auto& [cell, pair] : cells) {
    const double share = pair.bandwidth / usual;
    const html::Point at{static_cast<double>(cell.second), static_cast<double>(cell.first)};
    chart.box({at, {at.x + 1, at.y + 1}},
              key[share >= 0.85  ? 0
                  : share >= 0.7 ? 1
                                 : 2]
                  .colour,
              fmt::format("{} to {}: {}, {}", host(pair.from), host(pair.to), to_string(pair.bandwidth),
                          to_string(pair.latency)));
    if (side <= 8) chart.text({at.x + 0.5, at.y + 0.5}, to_string(pair.bandwidth), html::Anchor::Middle, {}, "within");
  }
  std::string note =
      fmt::format("From the row's node to the column's, as a share of a fast pair's {}.", to_string(usual));
  if (merged > 1) note += fmt::format(" A cell joins {} nodes each way, and shows its slowest pair.", merged);
  return html::section("pairs", "Bandwidth between nodes", note,
                       html::legend(key) + chart.render("The bandwidth of each pair of nodes", "named"));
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

std::string cost_text(const Slowdown& cost) {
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
  if (acceptance.slowdown) {
    text += printable(cost_text(*acceptance.slowdown)) + '\n';
  } else if (acceptance.degradation != Degradation{}) {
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
  Html suites = "\n";
  for (const Layer layer : all_values<Layer>()) {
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

std::string accept_html(const Acceptance& acceptance, std::time_t judged_at) {
  Html body = summary_section(acceptance) + scope_section(acceptance, judged_at) + map_section(acceptance);
  for (const Layer layer : all_values<Layer>()) body += layer_section(acceptance, layer);
  return html::document(
      "acceptance", "Cluster acceptance",
      "Expected figures are the cluster model's prediction, the peers' median, the spec or the baseline.", body);
}

}  // namespace caravan::accept
