#include "launch/target.h"

#include <algorithm>
#include <utility>

#include "estimate/estimator.h"
#include "framework/rules.h"
#include "framework/settings.h"
#include "layout/settings.h"

namespace caravan::launch {
namespace {

/// These say what the prediction assumes of the data, the routers and what is installed. No launch has anything to set
/// for them.
const std::vector<Handled>& assumptions() {
  static const std::vector<Handled> kAssumptions{
      {"--routing", {"balanced"}}, {"--routing-skew"}, {"--token-size"}, {"--released"}};
  return kAssumptions;
}

const Handled* find(const std::vector<Handled>& list, const Setting& setting) {
  const auto found = std::ranges::find(list, setting.flag(), &Handled::flag);
  return found == list.end() ? nullptr : &*found;
}

bool covers(const Handled* handled, const Setting& setting) {
  return handled != nullptr &&
         (handled->values.empty() || std::ranges::count(handled->values, join(setting.typed_value(), " ")) > 0);
}

/// Calls `visit` with each setting that a launch must follow, and with the same at its default. One that has nothing to
/// act on in this plan is passed over.
template <typename Visit>
void for_each_to_follow(const Export& planned, Visit visit) {
  layout::Layout layout = planned.layout;
  estimate::Problem problem = planned.problem;
  problem.software = planned.software;
  framework::Software software = estimate::without_idle_settings(problem, layout);
  layout::Layout plain_layout;
  framework::Software plain_software;
  if (layout.pp == 1) {
    layout.order = plain_layout.order;
    layout.layers_per_chunk.clear();
  }
  if (!planned.recomputes_partly()) layout.recomputed_per_chunk.clear();
  if (software.dispatch == framework::Dispatch::AsRouted) {
    const model::ExpertGroups& groups = planned.model.find<model::Moe>()->groups;
    if (groups.chosen >= groups.count) software.dispatch = framework::Dispatch::Flat;
  }

  Settings defaults(plain_layout);
  defaults.include(plain_software);
  const auto unless_assumed = [&](const Setting& setting) {
    if (!covers(find(assumptions(), setting), setting)) visit(setting, defaults.at(setting.flag()));
  };
  for_each_difference(layout, plain_layout, unless_assumed);
  for_each_difference(software, plain_software, unless_assumed);
}

void refuse_unhandled(const Target& target, const Export& planned) {
  if (!target.handles) return;
  layout::Layout layout;
  framework::Software software;
  Settings known(layout);
  known.include(software);
  for (const Handled& handled : *target.handles) known.at(handled.flag);  // throws for a misspelt one
  for_each_to_follow(planned, [&](const Setting& setting, const Setting& by_default) {
    const Handled* const handled = find(*target.handles, setting);
    if (covers(handled, setting)) return;
    std::string what = join(setting.words(), " ");
    if (target.write == nullptr) what += fmt::format(" with {}", target.help);
    std::vector<std::string> remedy = by_default.words();
    if (remedy.empty() && handled != nullptr && !setting.is_switch())
      remedy = {setting.flag(), handled->values.front()};
    planned.refuse(what, remedy.empty() ? "plan again without " + setting.words().front()
                                        : "plan again with " + join(remedy, " "));
  });
}

/// What holds of the plan whatever runs it.
void add_plan_notes(const Export& planned, std::vector<std::string>& notes) {
  if (!planned.plan.fits()) {
    notes.push_back(fmt::format("this plan does not fit: it lacks {} of memory", to_string(planned.plan.shortfall())));
  }
  if (planned.model.context > 0 && planned.job.seq > planned.model.context) {
    notes.push_back(
        fmt::format("--seq is past the model's context of {}; the launch scales RoPE only as the config does",
                    with_commas(planned.model.context)));
  }
  const int full_node = planned.cluster.gpus_per_node;
  if (planned.job.gpus > full_node && planned.ranks_per_node() < full_node) {
    notes.push_back(fmt::format("{} do not fill whole nodes, so each node gets {}; the plan assumed full ones",
                                counted(planned.job.gpus, "rank"), planned.ranks_per_node()));
  }
}

Launch write(const Target& target, const Export& planned) {
  if (target.rule != nullptr) {
    if (const auto refusal = target.rule(planned.problem, planned.layout))
      planned.refuse_if(true, refusal->what, refusal->remedy);
  }
  Launch launch = target.write(planned);
  launch.target = target.name;
  refuse_unhandled(target, planned);
  // A target that hands the plan on has these from its runner.
  if (target.handles) add_plan_notes(planned, launch.notes);
  return launch;
}

template <typename Condition>
std::vector<std::string> names_where(Condition condition) {
  std::vector<std::string> names;
  for (const Target& target : targets()) {
    if (condition(target)) names.emplace_back(target.name);
  }
  return names;
}

}  // namespace

const std::vector<Target>& targets() {
  static const std::vector<Target> kAll = [] {
    std::vector<Target> all(kTargets.size());
    std::ranges::transform(kTargets, all.begin(), [](auto row) { return row(); });
    return all;
  }();
  return kAll;
}

std::vector<std::string> writer_names() {
  return names_where([](const Target& target) { return target.write != nullptr; });
}

std::vector<std::string> runner_names() {
  return names_where([](const Target& target) { return target.runner.has_value(); });
}

const Target& target_named(std::string_view name) {
  return targets().at(std::ranges::find(targets(), name, &Target::name) - targets().begin());
}

const Target* target_of(const framework::Framework& framework) {
  const auto found = std::ranges::find(targets(), framework.base, &Target::name);
  return found == targets().end() || found->name == kUsersScript || !found->runner ? nullptr : &*found;
}

Launch make_launch(const Target& target, Export planned) {
  planned.target = target.name;
  if (target.profile.empty()) return write(target, planned);
  const framework::Framework profile = framework::preset_framework(std::string(target.profile));
  if (const auto rule = framework::Rulebook(planned.job, planned.model, profile).broken_by(planned.layout))
    planned.refuse("this layout: " + *rule, "plan again with --framework " + profile.name);
  if (planned.software.framework.base == profile.name) return write(target, planned);

  // The launch is of what the plan comes to under the target's own profile.
  estimate::Problem problem = planned.problem;
  problem.software.framework = profile;
  if (!profile.rules.trains_mtp_layers)
    planned.refuse_if(!problem.model.mtp_layers.empty(), "multi-token prediction", "--no-mtp");
  layout::Layout layout = planned.layout;
  if (layout.pp > 1) layout.layers_per_chunk = planned.plan.layers_per_chunk;
  const estimate::Plan plan = estimate::Estimator(problem).estimate(layout);
  Launch launch = write(target, {target.name, planned.config, problem, plan, planned.submission});
  launch.notes.push_back(fmt::format("the plan was made for {}; under {} expect {} a step, and {}",
                                     planned.software.framework.name, profile.name, to_string(plan.step_time),
                                     plan.fits() ? "it fits" : "plan again with --framework " + profile.name));
  return launch;
}

JobStep make_step(const Target& target, const Export& planned) {
  const Launch launch = target.write != nullptr ? make_launch(target, planned) : Launch();
  JobStep step = target.runner.value().step(planned, launch.text);
  step.notes.insert(step.notes.begin(), launch.notes.begin(), launch.notes.end());
  if (target.write == nullptr) {
    refuse_unhandled(target, planned);
    add_plan_notes(planned, step.notes);
  }
  if (const std::optional<TrialRun>& trial = planned.submission.trial) {
    const std::string words = target.runner->for_trial(planned, step);
    step.preparation = fmt::format("set -- {} {} \"$@\"\n{}", words, trial->arguments, step.preparation);
    step.resumes.clear();
  }
  return step;
}

std::string flags_to_follow(const Export& planned) {
  std::vector<std::string> flags;
  for_each_to_follow(planned,
                     [&](const Setting& setting, const Setting&) { flags.push_back(shell_words(setting.words())); });
  return join(flags, " ");
}

}  // namespace caravan::launch
