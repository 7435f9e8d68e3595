#include <algorithm>
#include <utility>

#include "accept/judge.h"
#include "base/fields.h"
#include "base/files.h"
#include "base/format_version.h"

namespace caravan::accept {
namespace {

bool is_speed(const importers::Check& check) {
  return check.measured && check.unit != importers::Unit::None && check.unit != importers::Unit::Count;
}

/// "dcgm" stands for each of DCGM's tests.
bool is_called(const importers::Check& check, std::string_view name) {
  return check.name == name || (name == "dcgm" && check.name.starts_with("dcgm_") && check.name != "dcgm_version");
}

void apply_limit(importers::Check& check, double limit) {
  const bool ceiling = check.unit == importers::Unit::Time;
  const bool met = ceiling ? check.measured <= limit : check.measured >= limit;
  const std::string verdict = fmt::format("{} the spec's {} of {}", met ? "meets" : "misses",
                                          ceiling ? "ceiling" : "floor", figure_text(limit, check.unit));
  const bool judged = check.status != importers::Status::Skipped;
  check.detail = judged ? fmt::format("{}; {}", verdict, check.detail) : verdict;
  if (met && judged && !check.inconclusive) return;
  check.inconclusive = false;
  check.status = met ? importers::Status::Pass : importers::Status::Fail;
  check.expected = limit;
}

std::vector<importers::Check> compare(const std::vector<importers::Check>& checks,
                                      const std::vector<importers::Check>& baseline, const Tolerance& tolerance) {
  std::multimap<std::pair<std::string, std::string>, double> present;
  for (const importers::Check& check : checks) {
    if (is_speed(check)) present.emplace(std::pair(check.name, check.qualifier), check.measured.value_or(0));
  }
  std::vector<importers::Check> found;
  for (const importers::Check& before : baseline) {
    const double expected = before.measured.value_or(0);
    if (!is_speed(before) || expected < 1e-30 || before.name == "baseline") continue;
    importers::Check check{
        .layer = before.layer,
        .name = "baseline",
        .expected = expected,
        .unit = before.unit,
        .detail = "the baseline has it, but it was not measured this time",
        .qualifier = before.qualifier.empty() ? before.name : fmt::format("{}, {}", before.name, before.qualifier)};
    // Repeats of one test are paired in their order.
    const auto [now, end] = present.equal_range({before.name, before.qualifier});
    if (now != end) {
      const double share =
          before.unit == importers::Unit::Time ? expected / std::max(now->second, 1e-9) : now->second / expected;
      check.measured = now->second;
      check.status = tolerance.judge(share);
      check.detail = fmt::format("{:.0f}% of the baseline's speed", 100 * share);
      present.erase(now);
    }
    found.push_back(std::move(check));
  }
  if (found.empty()) found.push_back({.name = "baseline", .detail = "the baseline holds no speed to compare with"});
  return found;
}

void list_missing(std::vector<importers::Check>& checks, const Spec& spec) {
  const auto add = [&](const CheckKind& kind) {
    if (std::ranges::any_of(checks, [&](const importers::Check& check) { return is_called(check, kind.name); })) return;
    checks.push_back({.layer = kind.layer,
                      .name = std::string(kind.name),
                      .unit = kind.unit,
                      .detail = kind.needs.empty() ? "nothing measured it" : fmt::format("it takes {}", kind.needs)});
  };
  for (const CheckKind& kind : check_kinds()) {
    const bool named = spec.limits.contains(std::string(kind.name)) || std::ranges::count(spec.required, kind.name) > 0;
    if (named || !kind.needs.empty()) add(kind);
  }
  for (const std::string& name : spec.required) {
    if (name.starts_with("dcgm_")) add({.name = name});
  }
}

/// Values that arrive intact say nothing of a network's speed.
bool has_checked(const std::vector<importers::Check>& checks, importers::Layer layer) {
  return std::ranges::any_of(checks, [&](const importers::Check& check) {
    return check.layer == layer && check.is_judged() && check.name != "wrong_values";
  });
}

bool has_measured_network(const std::vector<importers::Check>& checks) {
  return std::ranges::any_of(checks,
                             [](const importers::Check& check) { return check.measures_network && check.is_judged(); });
}

bool is_met(const std::vector<importers::Check>& checks, const std::string& name, std::int64_t nodes) {
  if (name == name_of(importers::Layer::Network) && nodes > 1) return has_measured_network(checks);
  for (const importers::Layer layer : all_values<importers::Layer>()) {
    if (name == name_of(layer)) return has_checked(checks, layer);
  }
  bool judged = false;
  for (const importers::Check& check : checks) {
    if (!is_called(check, name)) continue;
    if (check.status == importers::Status::Skipped) return false;
    judged = judged || check.is_judged();
  }
  return judged;
}

std::vector<std::string> unchecked_parts(const std::vector<importers::Check>& checks, const Spec& spec) {
  std::vector<std::string> parts;
  for (const importers::Layer layer : all_values<importers::Layer>()) {
    if (!has_checked(checks, layer)) {
      parts.emplace_back(name_of(layer));
    } else if (layer == importers::Layer::Network && spec.nodes != 1 && !has_measured_network(checks)) {
      parts.emplace_back("the network between nodes");
    }
  }
  return parts;
}

}  // namespace

std::string figure_text(std::optional<double> value, importers::Unit unit) {
  if (!value) return "";
  switch (unit) {
    case importers::Unit::Count: return fmt::format("{:.0f}", *value);
    case importers::Unit::Ratio: return fmt::format("{:.1f}%", 100 * *value);
    case importers::Unit::Time: return to_string(Seconds(*value));
    case importers::Unit::ByteRate: return to_string(Bandwidth(*value));
    case importers::Unit::FlopsRate: return to_string(FlopRate(*value));
    case importers::Unit::Rate: return fmt::format("{}/s", short_count(*value));
    case importers::Unit::None: break;
  }
  return fmt::format("{:.4g}", *value);
}

std::vector<importers::Check> load_baseline(const std::string& path) {
  const Field file = Field::parse_json(read_text(path), path);
  if (!file["checks"].present() && !file["accepted"].present())
    throw InputError("{} has no checks; save a baseline with caravan accept -o", path);
  require_version(file, kResultVersion);
  file.refuse_keys_but({"required_but_skipped", "not_checked", "accepted", "hosts", "pairs", "cost"});
  if (!file["checks"].present()) throw InputError("{} is missing", file["checks"].where());
  std::vector<importers::Check> checks;
  for (const Field& item : file["checks"].items()) {
    item.refuse_keys_but({"layer", "name", "subject", "status", "measured", "expected", "unit", "detail"});
    importers::Check check{.layer = item["layer"].choice<importers::Layer>(),
                           .name = item["name"].text(),
                           .status = item["status"].choice<importers::Status>(),
                           .unit = item["unit"].choice<importers::Unit>(),
                           .qualifier = item["subject"].text("")};
    if (item["measured"].present()) check.measured = item["measured"].number(-1e30, 1e30);
    checks.push_back(std::move(check));
  }
  return checks;
}

void conclude(importers::Acceptance& acceptance, const Spec& spec,
              const std::optional<std::vector<importers::Check>>& baseline) {
  std::vector<importers::Check>& checks = acceptance.checks;
  for (importers::Check& check : checks) {
    if (const auto limit = spec.limits.find(check.name); limit != spec.limits.end() && check.measured)
      apply_limit(check, limit->second);
  }
  if (baseline) {
    const std::vector<importers::Check> compared = compare(checks, *baseline, spec.baseline);
    checks.insert(checks.end(), compared.begin(), compared.end());
  }
  list_missing(checks, spec);
  for (const std::string& name : spec.required) {
    if (!is_met(checks, name, spec.nodes ? *spec.nodes : std::ssize(acceptance.hosts)))
      acceptance.unmet.push_back(name);
  }
  // Whoever holds tests between nodes against a cluster asks about its network.
  const bool asked =
      std::ranges::any_of(checks, [](const importers::Check& one) { return one.multi_node && one.inconclusive; });
  if (asked && !has_measured_network(checks) &&
      std::ranges::count(acceptance.unmet, name_of(importers::Layer::Network)) == 0)
    acceptance.unmet.emplace_back(name_of(importers::Layer::Network));
  acceptance.unchecked = unchecked_parts(checks, spec);
  std::ranges::stable_sort(checks, {}, &importers::Check::layer);
}

}  // namespace caravan::accept
