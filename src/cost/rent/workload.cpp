#include "cost/rent/workload.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/math.h"
#include "cost/goodput/run_needs.h"
#include "estimate/evidence.h"
#include "estimate/settled.h"
#include "launch/launchable.h"
#include "model/totals.h"
#include "search/attempt.h"
#include "search/explanation.h"
#include "search/limits.h"
#include "search/search.h"
#include "search/space.h"

namespace caravan::rent {
namespace {

/// On more GPUs than this, a search of every layout takes too long to repeat for each machine and size.
constexpr int kLargeJob = 32;

Bytes weights_of(const model::Model& model, double bytes_each) {
  return Bytes(bytes_each * static_cast<double>(model::count_parameters(model).total));
}

/// The fastest plan within the limit, unless one that resembles measured runs ties with it. `search::rank_for_launch`
/// also looks for room among plans within a percent of that, which is not worth several times the search here.
std::optional<estimate::Plan> pick_within(estimate::Problem problem, const layout::LayoutChoices& choices,
                                          Seconds limit, bool surveys) {
  const layout::LayoutChoices fixed = surveys ? search::for_survey(problem, choices) : choices;
  const auto within = [&](Seconds most) {
    return search::nearly_fastest_within(problem, fixed, most, surveys ? search::kSurveyGap : 0);
  };
  std::optional<estimate::Plan> fastest = within(limit);
  if (!fastest || resembles_measured_runs(problem, fastest->layout)) return fastest;
  problem.limits.measured_only = true;
  std::optional<estimate::Plan> measured = within(fastest->slowest_likely);
  return measured && search::ties(*fastest, *measured) ? measured : fastest;
}

}  // namespace

std::int64_t Workload::steps() const {
  constexpr double kRounding = 1e-6;
  if (!sequences) return ceil_div(tokens, std::int64_t{seq} * global_batch);
  return std::llround(std::max(1.0, std::ceil(*sequences / global_batch - kRounding)));
}

Candidate make_candidate(const Workload& workload, const std::string& framework, const cluster::Cluster& cluster) {
  plan::ProblemRequest request{
      .seq = workload.seq, .global_batch = workload.global_batch, .software = workload.software};
  request.software.framework = framework;
  estimate::Problem problem = make_problem(request, workload.model, cluster, cluster.gpus_per_node);
  problem.limits.headroom = workload.headroom.value_or(search::default_headroom(problem));
  launch::limit_to_launches(workload.config, problem);
  const Bytes checkpoint_size = goodput::checkpoint_size(problem);
  return {std::move(problem), checkpoint_size};
}

estimate::Problem problem_on(const Workload& workload, const Candidate& candidate, const offers::Machine& machine,
                             int nodes) {
  const estimate::Problem& posed = candidate.problem;
  const layout::Job job{nodes * machine.cluster.gpus_per_node, workload.seq, workload.global_batch};
  estimate::Problem problem{posed.model, machine.cluster, job, posed.software, posed.limits};
  if (workload.experience) {
    workload.experience->teach(problem);
    problem.limits.headroom = workload.headroom.value_or(search::default_headroom(problem));
  }
  if (workload.teacher) problem.cluster.accelerator.memory -= weights_of(*workload.teacher, 2) / job.gpus;
  return problem;
}

PlansBySize::PlansBySize(const Workload& workload, const Candidates& candidates, const offers::Machine& machine,
                         int most_nodes)
    : workload_(workload),
      candidates_(candidates),
      machine_(machine),
      weights_(weights_of(workload.model, workload.method() == framework::Method::Qlora ? 0.5 : 1)) {
  const int per_node = machine.cluster.gpus_per_node;
  // No way of training does much less than a forward pass and its inputs' gradients.
  const Flops least = 0.6 * model::training_flops_per_token(workload.model, workload.seq) *
                      (static_cast<double>(workload.steps()) * workload.seq * workload.global_batch);
  FlopRate peak;
  for (const auto& candidate : candidates)
    peak = std::max(peak, framework::peak_rate(candidate->problem.software, machine.cluster.accelerator));
  least_node_time_ = least / (peak * per_node);
  const std::vector<int> standard = search::common_sizes(1, most_nodes);
  int last_round = 0;
  for (int nodes = 1; nodes <= most_nodes; ++nodes) {
    const bool divides = workload.global_batch % (nodes * per_node) == 0;
    const bool round = std::has_single_bit<unsigned>(nodes) || (divides && 4 * nodes >= 5 * last_round);
    if (round) last_round = nodes;
    if (round || divides || nodes <= 8 || std::ranges::binary_search(standard, nodes)) sizes_.push_back({nodes, round});
  }
}

std::shared_ptr<const SizedPlan> PlansBySize::at(int nodes, Seconds node_time) {
  Searched& known = searched_[nodes];
  if (!known.sized && known.up_to < node_time) {
    // Doubling a second limit bounds the searches of a size, however many offers ask.
    known.up_to = std::max(node_time, 2 * known.up_to);
    known.sized = plan(nodes, known.up_to, Layouts::Survey);
  }
  return known.sized && known.sized->node_time() <= node_time ? known.sized : nullptr;
}

bool PlansBySize::has_ample_memory(int nodes) const {
  return machine_.cluster.accelerator.memory * machine_.cluster.gpus_per_node * nodes >
         weights_of(workload_.model, 2 * 18);
}

void PlansBySize::refine(int nodes) {
  constexpr double kRounding = 1 + 1e-9;
  std::shared_ptr<const SizedPlan>& known = searched_.at(nodes).sized;
  const std::shared_ptr<const SizedPlan> found = plan(nodes, kRounding * known->node_time(), Layouts::All);
  if (found && found->work < known->work) known = found;
}

std::shared_ptr<const SizedPlan> PlansBySize::plan(int nodes, Seconds node_time, Layouts layouts) const {
  const auto steps = static_cast<double>(workload_.steps());
  if (least_node_time_ > node_time) return nullptr;
  std::optional<SizedPlan> best;
  for (const std::shared_ptr<const Candidate>& candidate : candidates_) {
    const estimate::Problem problem = problem_on(workload_, *candidate, machine_, nodes);
    if (weights_ / problem.job.gpus > problem.cluster.accelerator.memory) return nullptr;
    const bool surveys = layouts == Layouts::Survey && problem.job.gpus > kLargeJob;
    layout::LayoutChoices choices = workload_.fixed;
    if (surveys && has_ample_memory(nodes)) choices.fill(&layout::Layout::offload, layout::Offload::None);
    auto found = pick_within(problem, choices, best ? best->plan.step_time : node_time / nodes / steps, surveys);
    if (!found) continue;
    // As in `plan`, a framework that fewer runs have measured must also win at the slow end of its range.
    if (best && (found->step_time >= best->plan.step_time || found->slowest_likely >= best->plan.slowest_likely))
      continue;
    best = {nodes, problem.job, candidate, settled(problem, *found), std::move(*found)};
  }
  if (!best) return nullptr;
  Seconds step = best->plan.step_time;
  if (workload_.teacher) {
    // The teacher goes through its FLOPs as fast as the student's forward pass does.
    step += best->plan.phases[schedule::Phase::Forward] *
            (model::training_flops_per_token(*workload_.teacher, workload_.seq) /
             model::training_flops_per_token(best->candidate->problem.model, workload_.seq));
  }
  best->work = step * steps;
  return std::make_shared<const SizedPlan>(std::move(*best));
}

std::string PlansBySize::broken_rule(int most_nodes) const {
  std::string rule;
  for (const std::shared_ptr<const Candidate>& candidate : candidates_) {
    for (const Size& size : sizes_) {
      if (size.nodes > most_nodes) break;
      const estimate::Problem problem = problem_on(workload_, *candidate, machine_, size.nodes);
      try {
        search::Space(problem, workload_.fixed).require_layouts();
        return "";
      } catch (const InputError& refusal) {
        if (rule.empty()) rule = refusal.what();
      }
    }
  }
  return rule;
}

}  // namespace caravan::rent
