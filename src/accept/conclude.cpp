#include <algorithm>
#include <utility>

#include "accept/judge.h"
#include "accept/report.h"
#include "base/names.h"

namespace caravan::accept {
namespace {

bool is_speed(const Check& check) { return check.measured && check.unit != Unit::None && check.unit != Unit::Count; }

/// "dcgm" stands for each of DCGM's tests.
bool is_called(const Check& check, std::string_view name) {
  return check.name == name || (name == "dcgm" && check.name.starts_with("dcgm_") && check.name != "dcgm_version");
}

void apply_limit(Check& check, double limit) {
  const bool ceiling = check.unit == Unit::Time;
  const bool met = ceiling ? check.measured <= limit : check.measured >= limit;
  const std::string verdict = fmt::format("{} the spec's {} of {}", met ? "meets" : "misses",
                                          ceiling ? "ceiling" : "floor", figure_text(limit, check.unit));
  const bool judged = check.status != Status::Skipped;
  check.detail = judged ? fmt::format("{}; {}", verdict, check.detail) : verdict;
  if (met && judged && !check.inconclusive) return;
  check.inconclusive = false;
  check.status = met ? Status::Pass : Status::Fail;
  check.expected = limit;
}

std::vector<Check> compare(const std::vector<Check>& checks, const std::vector<Check>& baseline,
                           const Tolerance& tolerance) {
  std::multimap<std::pair<std::string, std::string>, double> present;
  for (const Check& check : checks) {
    if (is_speed(check)) present.emplace(std::pair(check.name, check.qualifier), check.measured.value_or(0));
  }
  std::vector<Check> found;
  for (const Check& before : baseline) {
    const double expected = before.measured.value_or(0);
    if (!is_speed(before) || expected < 1e-30 || before.name == "baseline") continue;
    Check check{
        .layer = before.layer,
        .name = "baseline",
        .expected = expected,
        .unit = before.unit,
        .detail = "the baseline has it, but it was not measured this time",
        .qualifier = before.qualifier.empty() ? before.name : fmt::format("{}, {}", before.name, before.qualifier)};
    // Repeats of one test are paired in their order.
    const auto [now, end] = present.equal_range({before.name, before.qualifier});
    if (now != end) {
      const double share = before.unit == Unit::Time ? expected / std::max(now->second, 1e-9) : now->second / expected;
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

void list_missing(std::vector<Check>& checks, const Spec& spec) {
  const auto add = [&](const CheckKind& kind) {
    if (std::ranges::any_of(checks, [&](const Check& check) { return is_called(check, kind.name); })) return;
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
bool has_checked(const std::vector<Check>& checks, Layer layer) {
  return std::ranges::any_of(checks, [&](const Check& check) {
    return check.layer == layer && check.is_judged() && check.name != "wrong_values";
  });
}

bool has_measured_network(const std::vector<Check>& checks) {
  return std::ranges::any_of(checks, [](const Check& check) { return check.measures_network && check.is_judged(); });
}

bool is_met(const std::vector<Check>& checks, const std::string& name, std::int64_t nodes) {
  if (name == name_of(Layer::Network) && nodes > 1) return has_measured_network(checks);
  for (const Layer layer : all_values<Layer>()) {
    if (name == name_of(layer)) return has_checked(checks, layer);
  }
  bool judged = false;
  for (const Check& check : checks) {
    if (!is_called(check, name)) continue;
    if (check.status == Status::Skipped) return false;
    judged = judged || check.is_judged();
  }
  return judged;
}

std::vector<std::string> unchecked_parts(const std::vector<Check>& checks, const Spec& spec) {
  std::vector<std::string> parts;
  for (const Layer layer : all_values<Layer>()) {
    if (!has_checked(checks, layer)) {
      parts.emplace_back(name_of(layer));
    } else if (layer == Layer::Network && spec.nodes != 1 && !has_measured_network(checks)) {
      parts.emplace_back("the network between nodes");
    }
  }
  return parts;
}

}  // namespace

void conclude(Acceptance& acceptance, const Spec& spec, const std::optional<std::vector<Check>>& baseline) {
  std::vector<Check>& checks = acceptance.checks;
  for (Check& check : checks) {
    if (const auto limit = spec.limits.find(check.name); limit != spec.limits.end() && check.measured)
      apply_limit(check, limit->second);
  }
  if (baseline) {
    const std::vector<Check> compared = compare(checks, *baseline, spec.baseline);
    checks.insert(checks.end(), compared.begin(), compared.end());
  }
  list_missing(checks, spec);
  for (const std::string& name : spec.required) {
    if (!is_met(checks, name, spec.nodes ? *spec.nodes : std::ssize(acceptance.hosts)))
      acceptance.unmet.push_back(name);
  }
  // Whoever holds tests between nodes against a cluster asks about its network.
  const bool asked = std::ranges::any_of(checks, [](const Check& one) { return one.multi_node && one.inconclusive; });
  if (asked && !has_measured_network(checks) && std::ranges::count(acceptance.unmet, name_of(Layer::Network)) == 0)
    acceptance.unmet.emplace_back(name_of(Layer::Network));
  acceptance.unchecked = unchecked_parts(checks, spec);
  std::ranges::stable_sort(checks, {}, &Check::layer);
}

}  // namespace caravan::accept
