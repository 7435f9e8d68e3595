#include "launch/advice.h"

#include <algorithm>

#include "estimate/estimator.h"
#include "estimate/settled.h"
#include "framework/settings.h"
#include "launch/target.h"

namespace caravan::launch {
namespace {

std::vector<Argument> arguments_of(const Planned& planned) {
  const Target* const target = target_of(planned.problem.software.framework);
  if (target == nullptr || target->arguments == nullptr) return {};
  estimate::Problem problem = planned.problem;
  problem.software = estimate::settled(planned.problem, planned.plan);
  return target->arguments(problem, planned.plan);
}

std::optional<std::string> value_in(const std::vector<Argument>& arguments, const std::string& name) {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  return found == arguments.end() ? std::nullopt : std::optional(found->value);
}

}  // namespace

std::vector<plan::Change> changes_between(const std::optional<Planned>& from, const Planned& to) {
  const std::vector<Argument> before = from ? arguments_of(*from) : std::vector<Argument>();
  const std::vector<Argument> after = arguments_of(to);
  std::vector<plan::Change> changes;
  for (const auto& [name, value] : after) {
    if (const auto old = value_in(before, name); old != value) changes.push_back({name, old, value});
  }
  for (const auto& [name, value] : before) {
    if (!value_in(after, name)) changes.push_back({name, value, std::nullopt});
  }
  return changes;
}

std::vector<plan::FasterSetting> faster_settings(const Planned& current) {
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
    found.push_back(
        {words.empty() ? flag : join(words, " "), plan.step_time, changes_between(current, {problem, plan})});
  }
  std::ranges::stable_sort(found, {}, &plan::FasterSetting::step_time);
  return found;
}

}  // namespace caravan::launch
