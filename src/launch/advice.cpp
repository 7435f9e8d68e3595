#include "launch/advice.h"

#include <algorithm>

#include "estimate/estimator.h"
#include "estimate/settled.h"
#include "framework/settings.h"
#include "launch/target.h"

namespace caravan::launch {
namespace {

std::vector<Argument> arguments_of(const Planned& planned, const Dialect& dialect) {
  const Target* const target = target_of(planned.problem.software.framework);
  if (target == nullptr || target->arguments == nullptr) return {};
  estimate::Problem problem = planned.problem;
  problem.software = estimate::settled(planned.problem, planned.plan);
  return (dialect.arguments != nullptr ? dialect.arguments : target->arguments)(problem, planned.plan);
}

std::optional<std::string> value_in(const std::vector<Argument>& arguments, const std::string& name) {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  return found == arguments.end() ? std::nullopt : std::optional(found->value);
}

/// The exported arguments `before` as the user has them, where that matters on the way to `after`.
std::vector<Argument> as_written(const std::vector<Argument>& before, const std::vector<Argument>& after,
                                 const Dialect& dialect) {
  std::vector<Argument> written = before;
  const auto differs = [&](const std::string& name) { return value_in(before, name) != value_in(after, name); };
  for (const auto& other : dialect.other_spellings) {
    if (!other.argument.empty() && std::ranges::none_of(other.in_place_of, differs) && !differs(other.depends_on))
      continue;
    std::erase_if(written, [&](const Argument& each) { return std::ranges::count(other.in_place_of, each.name) > 0; });
    if (!other.argument.empty()) written.push_back({other.argument});
  }
  return written;
}

}  // namespace

std::vector<plan::Change> changes_between(const std::optional<Planned>& from, const Planned& to,
                                          const Dialect& dialect) {
  const std::vector<Argument> after = arguments_of(to, dialect);
  const std::vector<Argument> before =
      from ? as_written(arguments_of(*from, dialect), after, dialect) : std::vector<Argument>();
  std::vector<plan::Change> changes;
  for (const auto& [name, value] : after) {
    if (const auto old = value_in(before, name); old != value) changes.push_back({name, old, value});
  }
  for (const auto& [name, value] : before) {
    if (!value_in(after, name)) changes.push_back({name, value, std::nullopt});
  }
  return changes;
}

std::vector<plan::FasterSetting> faster_settings(const Planned& current, const Dialect& dialect) {
  constexpr double kLeastGain = 0.005;
  const Target* const target = target_of(current.problem.software.framework);
  framework::Software plain;
  Settings defaults(plain);
  std::vector<plan::FasterSetting> found;
  for (const std::string& flag : framework::tuning_flags()) {
    estimate::Problem problem = current.problem;
    Settings(problem.software).at(flag).set(defaults.at(flag).value(), Origin::Default);
    if (target != nullptr && target->rule != nullptr && target->rule(problem, current.plan.layout)) continue;
    const estimate::Plan plan = estimate::Estimator(problem).estimate(current.plan.layout);
    if (plan.shortfall() > current.plan.shortfall() || plan.step_time > current.plan.step_time * (1 - kLeastGain))
      continue;
    framework::Software settled = estimate::settled(problem, plan);
    const std::vector<std::string> words = Settings(settled).at(flag).words();
    found.push_back({words.empty() ? flag : join(words, " "), plan.step_time,
                     changes_between(current, {problem, plan}, {{}, dialect.arguments})});
  }
  std::ranges::stable_sort(found, {}, &plan::FasterSetting::step_time);
  return found;
}

}  // namespace caravan::launch
