#include "plan/plan_text.h"

#include <algorithm>

#include "base/names.h"
#include "base/report/table.h"
#include "estimate/estimator.h"
#include "plan/assumptions.h"
#include "plan/findings.h"
#include "plan/plan_warnings.h"
#include "plan/ranking_table.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using estimate::Problem;
using estimate::StageMemory;
using schedule::Phase;

std::string heading(const Problem& problem) {
  const auto& [model, cluster, job, software] = problem;
  std::string warnings;
  for (const std::string& warning : plan_warnings(problem)) warnings += fmt::format("Warning: {}.\n", warning);
  return fmt::format("{} on {} x {} ({}), {}, {}\n{} of {} tokens a step. All figures are predicted.\n{}\n", model.name,
                     with_commas(job.gpus), cluster.accelerator.name, cluster.name, software.framework.name,
                     name_of(software.precision), counted(job.global_batch, "sequence"), with_commas(job.seq),
                     warnings);
}

std::string time_table(const Problem& problem, const Plan& plan) {
  Table table({"<Phase", "Time", "Share", "<Crosses"});
  for (const Phase phase : all_values<Phase>()) {
    const Seconds time = plan.phases[phase];
    if (time > Seconds(0))
      table.add({phase_label(phase), to_string(time), percent(time / plan.step_time),
                 search::link_crossed(problem, plan.layout, phase)});
  }
  return table.render();
}

std::string operations_table(const Problem& problem, const Plan& plan) {
  const auto operations = estimate::Estimator(problem).operations(plan.layout);
  Seconds total;
  for (const estimate::OperationCost& operation : operations) total += operation.time;
  Table table({"<Operation (one micro-batch, not recomputed)", "Time", "Share", "Saves"});
  for (const auto& [name, routed, time, saved] : operations) {
    if (time / total < 0.005 && saved < plan.peak(&StageMemory::allocated) / 100) continue;
    table.add({fmt::format("{}{}", routed ? "experts: " : "", name), to_string(time), percent(time / total),
               to_string(saved)});
  }
  return table.render();
}

std::string memory_table(const Plan& plan) {
  constexpr std::pair<const char*, Bytes StageMemory::*> kColumns[] = {
      {"Weights", &StageMemory::weights},     {"Gradients", &StageMemory::gradients},
      {"Optimizer", &StageMemory::optimizer}, {"Saved", &StageMemory::activations},
      {"Logits", &StageMemory::logits},       {"Workspace", &StageMemory::workspace},
      {"Gathered", &StageMemory::gathered},   {"Buffers", &StageMemory::buffers},
      {"Slack", &StageMemory::slack},         {"Runtime", &StageMemory::runtime}};
  const bool large = plan.peak(&StageMemory::total) >= 4 * kGiB;
  const auto figure = [&](Bytes bytes) { return fmt::format("{:.1f}", bytes / (large ? kGiB : kMiB)); };
  Table table({large ? "Stage, in GiB" : "Stage, in MiB", "Layers", "In flight"});
  const auto column = [&](const char* heading, auto value) {
    std::vector<std::string> cells;
    for (const estimate::Stage& stage : plan.stages) cells.push_back(figure(value(stage.memory)));
    if (std::ranges::count(cells, "0.0") < std::ssize(cells)) table.add_column(heading, cells);
  };
  for (std::size_t i = 0; i < plan.stages.size(); ++i) {
    table.add({std::to_string(i), std::to_string(plan.stages[i].layers), std::to_string(plan.stages[i].in_flight)});
  }
  for (const auto& entry : kColumns)
    column(entry.first, [&](const StageMemory& memory) { return memory.*entry.second; });
  column("Total", [](const StageMemory& memory) { return memory.total(); });
  column("On the host", [](const StageMemory& memory) { return memory.host; });
  return table.render();
}

std::string range_text(const Plan& plan) {
  return to_string(plan.fastest_likely) + " to " + to_string(plan.slowest_likely);
}

std::string routing_text(const Plan& plan) {
  if (!plan.routing || plan.routing->worst_skew <= 1) return "";
  const auto& [rows, assumed, worst, limit] = *plan.routing;
  if (!limit)
    return fmt::format("It fits under any routing, even with {:.3g} times the mean of {:.0f} rows on one rank.\n",
                       worst, rows);
  return fmt::format(
      "It stops fitting when the busiest rank's experts get {:.2f} times the mean of {:.0f} rows "
      "({:.3g} times at worst).\n",
      *limit, rows, worst);
}

std::string assumptions_text(const Problem& problem, const Plan& plan) {
  std::string text = "\nAssumed:\n";
  if (plan.routing && plan.routing->assumed_skew > 1) {
    text += fmt::format(
        "  the busiest rank's experts get {:.2f} times the mean rows ({:.3g} times at worst); see --routing-skew\n",
        plan.routing->assumed_skew, plan.routing->worst_skew);
  }
  if (problem.software.framework.name == "generic")
    text += "  a framework that has every technique; name yours with --framework for a plan that it can run\n";
  const std::vector<std::string> warned = plan_warnings(problem);
  for (const std::string& assumption : assumptions(problem)) {
    if (std::ranges::count(warned, assumption) == 0) text += "  " + assumption + '\n';
  }
  return text;
}

std::string fit_text(const Problem& problem, const Plan& plan) {
  return fmt::format("It fits, with {} of {} to spare.\n{}{}", to_string(plan.headroom),
                     to_string(problem.cluster.accelerator.memory), routing_text(plan),
                     plan.recomputes_feed_forward
                         ? "Selective recomputation takes in the feed-forward blocks here (see --selective).\n"
                         : "");
}

}  // namespace

std::string phase_label(Phase phase) { return search::phase_label(phase); }

std::string shortfall_text(const Problem& problem, const Plan& plan, const std::vector<search::Remedy>& remedies) {
  const cluster::Accelerator& device = problem.cluster.accelerator;
  const auto fullest =
      std::ranges::max_element(plan.stages, {}, [](const auto& stage) { return stage.memory.total(); });
  const StageMemory& memory = fullest->memory;
  std::string text;
  if (plan.headroom < Bytes(0)) {
    text =
        fmt::format("It is {} over: stage {} needs {} ({} of it state, {} activations), and a {} has {}.\n",
                    to_string(plan.headroom * -1), fullest - plan.stages.begin(), to_string(memory.total()),
                    to_string(memory.state()), to_string(memory.activations), device.noun(), to_string(device.memory));
  }
  if (plan.host_headroom < Bytes(0)) {
    text += fmt::format("What it offloads is {} over each {}'s share of its host's {}.\n",
                        to_string(plan.host_headroom * -1), device.noun(), to_string(problem.cluster.host_memory));
  }
  text += "What would fit:\n";
  for (const auto& [change, job, better] : remedies) {
    text += fmt::format("  {}, at {} a step:\n    --gpus {} --seq {} --global-batch {} {}\n", change,
                        to_string(better.step_time), job.gpus, job.seq, job.global_batch, as_flags(better.layout));
  }
  if (plan.host_headroom < Bytes(0)) return text + "  the same job with that much more memory\n";
  return text + fmt::format("  the same job with {} for each {}\n", to_string(memory.total()), device.noun());
}

std::string estimate_text(const Problem& problem, const Plan& plan, const std::vector<search::Remedy>& remedies,
                          const std::optional<search::Explanation>& explanation) {
  return heading(problem) +
         fmt::format("{}\n{} a step (likely {}), {} tokens/s, {} MFU\n\n{}\n{}\n{}\n",
                     describe(plan.layout, problem.job), to_string(plan.step_time), range_text(plan),
                     short_count(plan.tokens_per_s), percent(plan.mfu), time_table(problem, plan),
                     operations_table(problem, plan), memory_table(plan)) +
         (plan.fits() ? fit_text(problem, plan) : "It does not fit. " + shortfall_text(problem, plan, remedies)) +
         (explanation ? findings_text(problem, {plan}, *explanation) : "") + assumptions_text(problem, plan);
}

std::string ranking_text(const Problem& problem, const search::Ranking& ranking,
                         const std::vector<search::Remedy>& remedies, const search::Explanation& explanation) {
  const Plan& best = ranking.plans.front();
  const std::string table = ranking_table(problem.job, ranking.plans, explanation.ties);
  const std::string findings = findings_text(problem, ranking.plans, explanation);
  if (!best.fits()) {
    return heading(problem) +
           fmt::format("Nothing fits. The nearest misses:\n\n{}\nThe nearest is {}.\n{}", table,
                       describe(best.layout, problem.job), shortfall_text(problem, best, remedies)) +
           (explanation.versus ? findings : "");
  }
  return heading(problem) + fmt::format("{}\nThe best: {}\nIt takes {} a step, for about {} tokens/s.\n{}{}", table,
                                        as_flags(best.layout), range_text(best), short_count(best.tokens_per_s),
                                        fit_text(problem, best) + findings, assumptions_text(problem, best));
}

}  // namespace caravan::plan
