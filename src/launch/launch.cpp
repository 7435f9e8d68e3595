#include "launch/launch.h"

#include <utility>

#include "base/names.h"
#include "estimate/estimator.h"
#include "framework/rules.h"
#include "launch/subject.h"

namespace caravan::launch {
namespace {

Launch write(const Subject& subject) {
  constexpr std::array kWriters{to_megatron, to_torchtitan, to_deepspeed, to_trl};
  return kWriters.at(static_cast<std::size_t>(subject.target))(subject);
}

/// The same layout and split, priced with the target's profile.
std::string second_opinion(estimate::Problem problem, const framework::Framework& target, const estimate::Plan& plan) {
  const std::string planned_for = std::exchange(problem.software.framework, target).name;
  layout::Layout layout = plan.layout;
  if (layout.pp > 1) layout.layers_per_chunk = plan.layers_per_chunk;
  const estimate::Plan other = estimate::Estimator(problem).estimate(layout);
  return fmt::format("the plan was made for {}; under {} expect {} a step, and {}", planned_for, target.name,
                     to_string(other.step_time),
                     other.fits() ? "it fits"
                                  : fmt::format("it lacks {} of memory: plan again with --framework {}",
                                                to_string(other.shortfall()), target.name));
}

}  // namespace

void add_cautions(const Subject& subject, std::vector<std::string>& notes) {
  if (!subject.plan.fits()) {
    notes.push_back(fmt::format("this plan does not fit: it lacks {} of memory", to_string(subject.plan.shortfall())));
  }
  const int full_node = subject.cluster.gpus_per_node;
  if (subject.job.gpus > full_node && subject.ranks_per_node() < full_node) {
    notes.push_back(fmt::format("{} do not fill whole nodes, so each node gets {}; the plan assumed full ones",
                                counted(subject.job.gpus, "rank"), subject.ranks_per_node()));
  }
}

Launch make(Target target, const estimate::Problem& problem, const model::Config& config, const estimate::Plan& plan) {
  const Subject subject{target,      config,           problem.model, problem.cluster,
                        problem.job, problem.software, plan.layout,   plan};
  std::optional<framework::Framework> profile;
  if (target != Target::Trl) {
    profile = framework::preset_framework(std::string(name_of(target)));
    if (const auto rule = framework::Rulebook(problem.job, problem.model, *profile).broken_by(plan.layout)) {
      subject.refuse("this layout: " + *rule, "plan again with --framework " + profile->name);
    }
  }
  Launch launch = write(subject);
  add_cautions(subject, launch.notes);
  if (profile && profile->name != problem.software.framework.name) {
    launch.notes.push_back(second_opinion(problem, *profile, plan));
  }
  return launch;
}

}  // namespace caravan::launch
