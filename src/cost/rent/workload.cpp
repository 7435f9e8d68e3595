#include "cost/rent/workload.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/math.h"
#include "model/totals.h"
#include "search/attempt.h"
#include "search/search.h"
#include "search/space.h"

namespace caravan::rent {
namespace {

Bytes weights_of(const model::Model& model, double bytes_each) {
  return Bytes(bytes_each * static_cast<double>(model::count_parameters(model).total));
}

}  // namespace

std::int64_t Workload::steps() const { return ceil_div(tokens, std::int64_t{seq} * global_batch); }

estimate::Problem problem_on(const Workload& workload, const offers::Machine& machine, int nodes) {
  const layout::Job job{nodes * machine.cluster.gpus_per_node, workload.seq, workload.global_batch};
  estimate::Problem problem{workload.model, machine.cluster, job, workload.software};
  cluster::Accelerator& chip = problem.cluster.accelerator;
  problem.software.precision = framework::choose_precision(workload.software.framework, chip, workload.precision);
  problem.limits.headroom = workload.headroom;
  if (workload.teacher) chip.memory -= weights_of(*workload.teacher, 2) / job.gpus;
  return problem;
}

PlansBySize::PlansBySize(const Workload& workload, const offers::Machine& machine, int most_nodes)
    : workload_(workload),
      machine_(machine),
      weights_(weights_of(workload.model, workload.software.method == framework::Method::Qlora ? 0.5 : 1)) {
  const int per_node = machine.cluster.gpus_per_node;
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
    known.sized = plan(nodes, known.up_to);
  }
  return known.sized && known.sized->node_time() <= node_time ? known.sized : nullptr;
}

std::shared_ptr<const SizedPlan> PlansBySize::plan(int nodes, Seconds node_time) const {
  const estimate::Problem problem = problem_on(workload_, machine_, nodes);
  if (weights_ / problem.job.gpus > problem.cluster.accelerator.memory) return nullptr;
  auto found =
      search::fastest_within(problem, workload_.fixed, node_time / nodes / static_cast<double>(workload_.steps()));
  if (!found) return nullptr;
  estimate::Plan& best = *found;
  Seconds step = best.step_time;
  if (workload_.teacher) {
    // The teacher goes through its FLOPs as fast as the student's forward pass does.
    step +=
        best.phases[schedule::Phase::Forward] * (model::training_flops_per_token(*workload_.teacher, workload_.seq) /
                                                 model::training_flops_per_token(workload_.model, workload_.seq));
  }
  return std::make_shared<const SizedPlan>(SizedPlan{nodes, problem.job, problem.software.precision, std::move(best),
                                                     step * static_cast<double>(workload_.steps())});
}

std::string PlansBySize::broken_rule(int most_nodes) const {
  std::string rule;
  for (const Size& size : sizes_) {
    if (size.nodes > most_nodes) break;
    const estimate::Problem problem = problem_on(workload_, machine_, size.nodes);
    try {
      search::Space(problem, workload_.fixed).require_layouts();
      return "";
    } catch (const InputError& refusal) {
      if (rule.empty()) rule = refusal.what();
    }
  }
  return rule;
}

}  // namespace caravan::rent
