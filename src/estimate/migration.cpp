#include "estimate/migration.h"

#include "layout/grid.h"

namespace caravan::estimate {
namespace {

double slice_width(const Problem& problem, const layout::Layout& layout) {
  return static_cast<double>(problem.model.find<model::Moe>()->width) / layout.etp;
}

double slice_parameters(const Problem& problem, const layout::Layout& layout) {
  return 3 * slice_width(problem, layout) * static_cast<double>(problem.model.hidden);
}

}  // namespace

placement::MigrationTimes migration_times(const Problem& problem, const layout::Layout& layout) {
  const model::Moe& moe = *problem.model.find<model::Moe>();
  const double tokens = static_cast<double>(layout.micro_batch) * problem.job.seq / layout.tp * layout.ep * layout.etp;
  const double routed_tokens =
      std::max(1.0, tokens * static_cast<double>(moe.top_k) / static_cast<double>(moe.experts));
  const cluster::GemmShape all_three{routed_tokens, 3 * slice_width(problem, layout),
                                     static_cast<double>(problem.model.hidden)};
  const Seconds forward = problem.cluster.accelerator.gemm_time(all_three, problem.software.precision);
  const Bytes weights = slice_parameters(problem, layout) * framework::state_bytes(problem.software).weight;
  const int farthest = (layout.ep - 1) * layout.etp;
  return {3 * forward / routed_tokens, cluster::Fabric(problem.cluster, problem.job.gpus).send(0, farthest, weights)};
}

Plan with_redundant_experts(const Problem& problem, Plan plan, int slots) {
  const framework::StateBytes state = framework::state_bytes(problem.software);
  for (Stage& stage : plan.stages) {
    const double parameters = slice_parameters(problem, plan.layout) * stage.layers * slots;
    stage.memory.weights += parameters * state.weight;
    stage.memory.gradients += parameters * state.gradient;
  }
  plan.headroom = problem.cluster.accelerator.memory - plan.peak(&StageMemory::total);
  return plan;
}

}  // namespace caravan::estimate
