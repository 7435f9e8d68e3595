#include "accept/report.h"

#include <fmt/chrono.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <map>

#include "accept/peers.h"
#include "base/fields.h"
#include "base/files.h"
#include "base/format_version.h"
#include "base/math.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/table.h"

namespace caravan::accept {
namespace {

using cluster::Survey;
using html::Html;

constexpr int kResultVersion = 1;

/// Its ends index the hosts.
struct NodePair : Survey::Pair {};

void list_columns(Columns<NodePair>& columns) {
  columns.add("from", &NodePair::from);
  columns.add("to", &NodePair::to);
  columns.add("bandwidth_bytes_per_s", &NodePair::bandwidth);
  columns.add("latency_s", &NodePair::latency);
}

std::int64_t tally(const Acceptance& acceptance, Status status) {
  return std::ranges::count(acceptance.checks, status, &Check::status);
}

std::vector<Check> checks_of(const Acceptance& acceptance, Layer layer) {
  std::vector<Check> checks = acceptance.checks;
  std::erase_if(checks, [&](const Check& check) { return check.layer != layer; });
  return checks;
}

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

std::string slowdown_text(const Slowdown& slowdown) {
  if (slowdown.share() <= 0) {
    return fmt::format("Predicted for {}: a step takes {}, and nothing that was found slows it.", slowdown.job,
                       to_string(slowdown.healthy_step));
  }
  return fmt::format("Predicted for {}: a step takes {} in place of {}, or {} longer.", slowdown.job,
                     to_string(slowdown.degraded_step), to_string(slowdown.healthy_step), percent(slowdown.share()));
}

/// The failures, and then the warnings.
std::vector<std::string> faults_of(const Acceptance& acceptance) {
  std::vector<std::string> faults;
  for (const Status status : {Status::Fail, Status::Warn}) {
    for (const Check& check : acceptance.checks) {
      if (check.status == status)
        faults.push_back(fmt::format("{} {}s: {}", check_title(check), name_of(status), check.detail));
    }
  }
  return faults;
}

std::string in_utc(std::time_t moment) { return fmt::format("{:%Y-%m-%d %H:%M} UTC", fmt::gmtime(moment)); }

/// A page is filed and passed on, so it says when it was made and of which machines.
Facts scope_of(const Acceptance& acceptance) {
  Facts facts{{"Date", in_utc(acceptance.judged_at)},
              {acceptance.hosts.empty() ? "Hosts" : fmt::format("Hosts ({})", acceptance.hosts.size()),
               acceptance.hosts.empty() ? "The evidence names none" : join(acceptance.hosts)}};
  if (acceptance.files.empty()) facts.emplace_back("Evidence", "A live run");
  for (const std::string& path : acceptance.files) {
    struct stat status {};
    const bool dated = stat(path.c_str(), &status) == 0;
    facts.emplace_back("Evidence", dated ? fmt::format("{}, last changed {}", path, in_utc(status.st_mtime)) : path);
  }
  return facts;
}

/// On a page, long cells wrap and a fault stands out.
Table layer_table(const std::vector<Check>& checks) {
  std::vector<Html> titles;
  std::vector<Html> statuses;
  std::vector<Html> details;
  for (const Check& check : checks) {
    const std::string_view style = check.status >= Status::Warn ? "alarm" : check.status == Status::Pass ? "" : "note";
    titles.push_back(html::styled("span", "prose", check_title(check)));
    statuses.push_back(html::styled("span", style, name_of(check.status)));
    details.push_back(html::styled("span", "prose", check.detail));
  }
  Table table = Table::of(checks);
  table.remove("Layer").remove("Check").remove("Status").remove("Detail");
  table.add_drawings("<Check", titles).add_drawings("<Status", statuses).add_drawings("<Detail", details);
  return table.lead_with({"Check", "Status"});
}

void draw_pairs(Document& document, const Acceptance& acceptance) {
  if (acceptance.pairs.empty()) return;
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
  const Bandwidth fast(nodes == 3 ? std::ranges::max(speeds) : typical(speeds));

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
    const double share = pair.bandwidth / fast;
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
      fmt::format("From the row's node to the column's, as a share of a fast pair's {}.", to_string(fast));
  if (merged > 1) note += fmt::format(" A cell joins {} nodes each way, and shows its slowest pair.", merged);
  document.section("pairs", "Bandwidth between nodes")
      .note(note)
      .draw(html::legend(key) + chart.render("The bandwidth of each pair of nodes", "named"));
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

}  // namespace

void list_columns(Columns<Slowdown>& columns) {
  columns.add("job", &Slowdown::job);
  columns.add("healthy_step_time_s", &Slowdown::healthy_step);
  columns.add("degraded_step_time_s", &Slowdown::degraded_step);
  columns.add("slowdown", &Slowdown::share);
}

void list_columns(Columns<Acceptance>& columns) {
  columns.add("version", [](const Acceptance& /*any*/) { return kResultVersion; });
  columns.add("accepted", &Acceptance::accepted);
  columns.add("required_but_skipped", &Acceptance::unmet);
  columns.add("not_checked", &Acceptance::unchecked);
  columns.add("checks", &Acceptance::checks);
  columns.add("hosts", &Acceptance::hosts);
  columns.add("pairs", [](const Acceptance& acceptance) {
    std::vector<NodePair> pairs;
    pairs.reserve(acceptance.pairs.size());
    for (const Survey::Pair& pair : acceptance.pairs) pairs.push_back({pair});
    return pairs;
  });
  columns.add("cost", &Acceptance::slowdown);
}

void compose(Document& document, const Acceptance& acceptance) {
  document.head("acceptance", "Cluster acceptance",
                "Expected figures are the cluster model's prediction, the peers' median, the spec or the baseline.");
  document.section().only(Document::Form::Text).table(Table::of(acceptance.checks));

  Document::Section& summary = document.section("summary", "Verdict").untitled_in_text();
  summary.note("A skipped check says nothing of the cluster.");
  const std::string verdict = printable(verdict_text(acceptance));
  if (document.is_page()) {
    summary.draw(html::styled("p", acceptance.accepted() ? "" : "alarm", verdict)).list(faults_of(acceptance));
  } else {
    summary.say(verdict);
  }
  if (acceptance.slowdown) {
    summary.say(printable(slowdown_text(*acceptance.slowdown)));
  } else if (acceptance.degradation != Degradation{}) {
    summary.say("Add --model or --plan to see how much the slow parts delay a job.");
  }
  if (!document.is_page()) return;

  document.section("scope", "What was judged").facts(scope_of(acceptance));
  draw_pairs(document, acceptance);
  constexpr std::array kTitles{"Hardware", "Network", "Storage", "Training"};
  for (const Layer layer : all_values<Layer>()) {
    document.section(std::string(name_of(layer)), kTitles.at(static_cast<std::size_t>(layer)))
        .table(layer_table(checks_of(acceptance, layer)));
  }
}

std::string figure_text(std::optional<double> value, Unit unit) {
  if (!value) return "";
  switch (unit) {
    case Unit::Count: return fmt::format("{:.0f}", *value);
    case Unit::Ratio: return fmt::format("{:.1f}%", 100 * *value);
    case Unit::Time: return to_string(Seconds(*value));
    case Unit::ByteRate: return to_string(Bandwidth(*value));
    case Unit::FlopsRate: return to_string(FlopRate(*value));
    case Unit::Rate: return fmt::format("{}/s", short_count(*value));
    case Unit::None: break;
  }
  return fmt::format("{:.4g}", *value);
}

std::vector<Check> load_baseline(const std::string& path) {
  const Field file = Field::parse_json(read_text(path), path);
  if (!file["checks"].present() && !file["accepted"].present())
    throw InputError("{} has no checks; save a baseline with caravan accept -o", path);
  require_version(file, kResultVersion);
  file.refuse_keys_but({"required_but_skipped", "not_checked", "accepted", "hosts", "pairs", "cost"});
  if (!file["checks"].present()) throw InputError("{} is missing", file["checks"].where());
  std::vector<Check> checks;
  for (const Field& item : file["checks"].items()) {
    item.refuse_keys_but({"layer", "name", "subject", "status", "measured", "expected", "unit", "detail"});
    Check check{.layer = item["layer"].choice<Layer>(),
                .name = item["name"].text(),
                .status = item["status"].choice<Status>(),
                .unit = item["unit"].choice<Unit>(),
                .qualifier = item["subject"].text("")};
    if (item["measured"].present()) check.measured = item["measured"].number(-1e30, 1e30);
    checks.push_back(std::move(check));
  }
  return checks;
}

std::string to_junit(const Acceptance& acceptance) {
  Html suites = "\n";
  for (const Layer layer : all_values<Layer>()) {
    const std::vector<Check> checks = checks_of(acceptance, layer);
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

void caravan::importers::list_columns(Columns<Check>& columns) {
  using accept::figure_text;
  columns.add("layer", "Layer", &Check::layer);
  columns.add("name", "Check", &Check::name).shown(accept::check_title);
  columns.add("subject", &Check::qualifier);
  columns.add("status", "Status", &Check::status).shown([](const Check& check) {
    return std::string(check.status == Status::Fail ? "FAIL" : name_of(check.status));
  });
  columns.add("measured", "Measured", &Check::measured).shown([](const Check& check) {
    return figure_text(check.measured, check.unit);
  });
  columns.add("expected", "Expected", &Check::expected).shown([](const Check& check) {
    return figure_text(check.expected, check.unit);
  });
  columns.add("unit", &Check::unit);
  columns.add("detail", "Detail", &Check::detail);
}
