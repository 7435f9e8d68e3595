#include "report/plan_text.h"

#include <algorithm>

#include "base/names.h"
#include "layout/grid.h"
#include "report/table.h"

namespace caravan::report {
namespace {

using estimate::Plan;
using estimate::Problem;
using estimate::StageMemory;
using schedule::Phase;

std::string heading(const Problem& problem) {
  const auto& [model, cluster, job, software] = problem;
  return fmt::format("{} on {} x {} ({}), {}, {}\n{} of {} tokens a step. All figures are predicted.\n\n", model.name,
                     with_commas(job.gpus), cluster.accelerator.name, cluster.name, software.framework.name,
                     name_of(software.precision), counted(job.global_batch, "sequence"), with_commas(job.seq));
}

std::string time_table(const Problem& problem, const Plan& plan) {
  const cluster::Fabric fabric(problem.cluster, problem.job.gpus);
  const layout::Grid grid(plan.layout, problem.job);
  const auto link = [&](Phase phase) -> std::string {
    const cluster::Link* crossed = fabric.outermost(phase == Phase::AllToAll       ? grid.expert()
                                                    : phase == Phase::GradientSync ? grid.data()
                                                    : phase == Phase::PipelineWait ? grid.pipeline()
                                                                                   : cluster::GroupShape{});
    return crossed == nullptr ? "" : crossed->name;
  };
  Table table({"<Phase", "Time", "Share", "<Crosses"});
  for (const Phase phase : all_values<Phase>()) {
    const Seconds time = plan.phases[phase];
    if (time > Seconds(0))
      table.add({phase_label(phase), to_string(time), percent(time / plan.step_time), link(phase)});
  }
  return table.render();
}

std::string memory_table(const Plan& plan) {
  Table table({"Stage", "Layers", "In flight", "State", "Activations", "Workspace", "Slack", "Runtime", "Total"});
  for (std::size_t i = 0; i < plan.stages.size(); ++i) {
    const auto& [layers, in_flight, memory] = plan.stages[i];
    table.add({std::to_string(i), std::to_string(layers), std::to_string(in_flight), to_string(memory.state),
               to_string(memory.activations), to_string(memory.workspace), to_string(memory.slack),
               to_string(memory.runtime), to_string(memory.total())});
  }
  return table.render();
}

std::string ranking_table(const Problem& problem, const std::vector<Plan>& plans) {
  Table table({"#", "PP", "EP", "DP", "Micro", "ZeRO", "<Recompute", "Step", "Tokens/s", "MFU", "Memory", "Compute",
               "All-to-all", "Bubble", "Sync"});
  int place = 0;
  for (const Plan& plan : plans) {
    const layout::Layout& layout = plan.layout;
    const auto& phases = plan.phases;
    const auto share = [&](Seconds time) { return percent(time / plan.step_time, 0); };
    table.add({std::to_string(++place), std::to_string(layout.pp), std::to_string(layout.ep),
               std::to_string(layout.dp(problem.job)), std::to_string(layout.micro_batch), std::to_string(layout.zero),
               std::string(name_of(layout.recompute)), to_string(plan.step_time), short_count(plan.tokens_per_s),
               percent(plan.mfu), to_string(plan.peak(&StageMemory::total)),
               share(phases[Phase::Forward] + phases[Phase::Backward] + phases[Phase::Optimizer]),
               share(phases[Phase::AllToAll]), share(phases[Phase::PipelineWait]), share(phases[Phase::GradientSync])});
  }
  return table.render();
}

std::string fit_text(const Problem& problem, const Plan& plan) {
  return fmt::format("It fits, with {} of {} to spare.\n", to_string(plan.headroom),
                     to_string(problem.cluster.accelerator.memory));
}

}  // namespace

std::string phase_label(Phase phase) {
  std::string label(name_of(phase));
  std::ranges::replace(label, '_', phase == Phase::AllToAll ? '-' : ' ');
  return label;
}

std::string shortfall_text(const Problem& problem, const Plan& plan, const std::vector<search::Remedy>& remedies) {
  const cluster::Accelerator& device = problem.cluster.accelerator;
  const auto fullest =
      std::ranges::max_element(plan.stages, {}, [](const auto& stage) { return stage.memory.total(); });
  const StageMemory& memory = fullest->memory;
  std::string text =
      fmt::format("It is {} over: stage {} needs {} ({} of it state, {} activations), and a {} has {}.\n",
                  to_string(plan.headroom * -1), fullest - plan.stages.begin(), to_string(memory.total()),
                  to_string(memory.state), to_string(memory.activations), device.noun(), to_string(device.memory));
  text += "What would fit:\n";
  for (const auto& [change, job, better] : remedies) {
    text += fmt::format("  {}, at {} a step:\n    --gpus {} --seq {} --global-batch {} {}\n", change,
                        to_string(better.step_time), job.gpus, job.seq, job.global_batch, as_flags(better.layout));
  }
  return text + fmt::format("  the same job with {} for each {}\n", to_string(memory.total()), device.noun());
}

std::string estimate_text(const Problem& problem, const Plan& plan, const std::vector<search::Remedy>& remedies) {
  return heading(problem) +
         fmt::format("{}\n{} a step, {} tokens/s, {} MFU (causal)\n\n{}\n{}\n", describe(plan.layout, problem.job),
                     to_string(plan.step_time), short_count(plan.tokens_per_s), percent(plan.mfu),
                     time_table(problem, plan), memory_table(plan)) +
         (plan.fits() ? fit_text(problem, plan) : "It does not fit. " + shortfall_text(problem, plan, remedies));
}

std::string ranking_text(const Problem& problem, const search::Ranking& ranking,
                         const std::vector<search::Remedy>& remedies) {
  const Plan& best = ranking.plans.front();
  const std::string legal = counted(ranking.legal, "legal layout");
  const std::string table = ranking_table(problem, ranking.plans);
  if (!best.fits()) {
    return heading(problem) + fmt::format("Nothing fits, of {}. The nearest misses:\n\n{}\nThe nearest is {}.\n{}",
                                          legal, table, describe(best.layout, problem.job),
                                          shortfall_text(problem, best, remedies));
  }
  return heading(problem) +
         fmt::format("{}\nThe best of {}: {}\n{}", table, legal, as_flags(best.layout), fit_text(problem, best));
}

}  // namespace caravan::report
