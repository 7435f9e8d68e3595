// What must hold of the estimate of any legal layout.
#include "estimate/laws.h"

#include <gtest/gtest.h>

#include <limits>
#include <numeric>

#include "base/names.h"
#include "estimate/estimator.h"
#include "model/totals.h"
#include "serving/deployment.h"

namespace caravan::laws {
namespace {

using estimate::Estimator;
using estimate::Plan;
using estimate::Problem;
using estimate::StageMemory;

/// A random layout that fits is no slower on the `improved` cluster, and one that does not lacks no more.
void require_no_worse(cluster::Cluster (*improved)(cluster::Cluster)) {
  Problem problem = any_problem();
  const layout::Layout layout = any_layout(problem);
  if (draw(2) == 1) tighten_memory(problem, layout);
  const Plan before = Estimator(problem).estimate(layout);
  const cluster::Cluster better = improved(problem.cluster);
  if (gives_up_dedup(problem, better, before.layout)) return;
  problem.cluster = better;
  const Plan after = Estimator(problem).estimate(layout);
  require_ordered(after.shortfall().value(), before.shortfall().value(), "the shortfall of " + as_flags(layout));
  if (before.fits() || after.shortfall() == before.shortfall())
    require_ordered(after.step_time.value(), before.step_time.value(), "the step of " + as_flags(layout));
}

TEST(EstimateLaws, AFasterLinkNeverSlowsALayout) {
  EXPECT_TRUE(holds(400, [] { require_no_worse(with_a_faster_link); }));
}

TEST(EstimateLaws, MoreMemoryNeverHarmsALayout) {
  EXPECT_TRUE(holds(200, [] { require_no_worse(with_more_memory); }));
}

double over_stages(const Plan& plan, Bytes StageMemory::*part) {
  double sum = 0;
  for (const estimate::Stage& stage : plan.stages) sum += (stage.memory.*part).value();
  return sum;
}

/// The estimator counts what each GPU holds. `count_parameters` counts the whole, and is checked against transformers.
void require_whole_state(const Problem& problem, const Plan& plan) {
  const model::Model& model = problem.model;
  const layout::Layout& layout = plan.layout;
  const model::ParameterCount body = count_parameters(model);
  const model::ParameterCount mtp_layers = count_mtp_parameters(model);
  const bool two_tables = model.tied_embeddings && layout.pp > 1 && !is_v_shaped(layout.schedule);
  const auto routed = static_cast<double>(body.routed + mtp_layers.routed);
  const double dense =
      static_cast<double>(body.total + mtp_layers.total + (two_tables ? model.vocabulary * model.hidden : 0)) - routed;
  const framework::StateBytes each = framework::state_bytes(problem.software);
  const auto require = [&](Bytes StageMemory::*part, Bytes size, int sharded_from) {
    const bool sharded = layout.zero >= sharded_from;
    const double dense_part = dense / (sharded ? layout.dp(problem.job) * layout.cp : 1) * size.value();
    const double routed_part = routed / layout.ep / (sharded ? layout.expert_dp(problem.job) : 1) * size.value();
    // Tensor parallelism cuts most weights, and copies the rest.
    require_ordered(dense_part / layout.tp + routed_part / layout.etp, over_stages(plan, part), as_flags(layout));
    require_ordered(over_stages(plan, part), dense_part + routed_part, as_flags(layout));
  };
  const framework::Design& design = problem.software.framework.design;
  const bool is_whole = layout.zero < (design.fsdp2 ? 0 : design.gathers_quantized ? 1 : 3);
  const Bytes copies = is_whole && is_quantized(problem.software.precision) ? each.quantized_copies : Bytes(0);
  require(&StageMemory::optimizer, each.master + each.moments, 1);
  require(&StageMemory::gradients, each.gradient, 2);
  require(&StageMemory::weights, each.weight + copies, problem.software.framework.design.fsdp2 ? 2 : 3);
}

TEST(EstimateLaws, StagesSumToTheModel) {
  EXPECT_TRUE(holds(300, [] {
    Problem problem = any_problem();
    problem.software.method = framework::Method::Full;
    layout::Layout layout = any_layout(problem);
    layout.offload = layout::Offload::None;
    const Plan plan = Estimator(problem).estimate(layout);
    int layers = 0;
    for (const estimate::Stage& stage : plan.stages) layers += stage.layers;
    require_equal(layers, problem.model.layer_count(), "the stages' layers");
    require_equal(std::reduce(plan.layers_per_chunk.begin(), plan.layers_per_chunk.end()), layers,
                  "the chunks' layers");
    require_whole_state(problem, plan);
  }));
}

TEST(EstimateLaws, EveryFigureIsFiniteAndNotNegative) {
  EXPECT_TRUE(holds(300, [] {
    const Problem problem = any_problem();
    const Plan plan = Estimator(problem).estimate(any_layout(problem));
    const auto require_figure = [&](double figure, std::string_view name) {
      const std::string what = fmt::format("{} of {}", name, as_flags(plan.layout));
      require_ordered(0, figure, what);
      require_ordered(figure, std::numeric_limits<float>::max(), what);
    };
    for (const auto phase : all_values<schedule::Phase>()) require_figure(plan.phases[phase].value(), name_of(phase));
    require_equal(plan.phases.total().value(), plan.step_time.value(), "the phases of " + as_flags(plan.layout));
    require_figure((plan.step_time - plan.fastest_likely).value(), "the range's low side");
    require_figure((plan.slowest_likely - plan.step_time).value(), "the range's high side");
    require_figure(plan.mfu, "the MFU");
    require_figure(1 - plan.mfu, "what the MFU leaves");
    for (const auto& [layers, in_flight, m] : plan.stages) {
      for (const Bytes part : {m.weights, m.gradients, m.optimizer, m.activations, m.logits, m.workspace, m.gathered,
                               m.buffers, m.slack, m.runtime, m.host})
        require_figure(part.value(), "a stage's memory");
    }
  }));
}

/// Of the best deployment; 0 if none serves.
double requests_per_gpu(const Problem& problem, const serving::Requests& requests) {
  const auto best = serving::best_deployment(problem.model, problem.cluster, requests);
  return best ? best->requests_per_gpu_second() : 0;
}

TEST(InferenceLaws, NeitherAFasterLinkNorMoreMemoryServesLess) {
  EXPECT_TRUE(holds(100, [] {
    Problem problem = any_problem();
    problem.cluster.accelerator.memory =
        2.0 * static_cast<double>(count_parameters(problem.model).total) * Bytes(between(0.02, 2));
    serving::Requests requests{.prompt = pick(1, 500, 30'000), .output = pick(1, 200)};
    if (draw(2) == 1) requests.per_token = Seconds(between(1e-3, 0.1));
    if (draw(3) == 1) requests.rate = between(0.1, 1e4);
    const double before = requests_per_gpu(problem, requests);
    problem.cluster = pick(with_a_faster_link, with_more_memory)(problem.cluster);
    require_ordered(before, requests_per_gpu(problem, requests), "requests a GPU-second");
  }));
}

}  // namespace
}  // namespace caravan::laws
