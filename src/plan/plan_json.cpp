#include "plan/plan_json.h"

#include "base/names.h"
#include "estimate/estimator.h"
#include "plan/assumptions.h"
#include "plan/findings.h"
#include "plan/plan_warnings.h"

namespace caravan::plan {
namespace {

using estimate::StageMemory;

Json job_json(const layout::Job& job) {
  return Json::object({{"gpus", job.gpus}, {"seq", job.seq}, {"global_batch", job.global_batch}});
}

Json stage_json(const estimate::Stage& stage) {
  const StageMemory& memory = stage.memory;
  return Json::object({{"layers", stage.layers},
                       {"in_flight", stage.in_flight},
                       {"state_bytes", memory.state()},
                       {"weight_bytes", memory.weights},
                       {"gradient_bytes", memory.gradients},
                       {"optimizer_bytes", memory.optimizer},
                       {"activation_bytes", memory.activations},
                       {"logit_bytes", memory.logits},
                       {"gathered_bytes", memory.gathered},
                       {"buffer_bytes", memory.buffers},
                       {"workspace_bytes", memory.workspace},
                       {"allocated_bytes", memory.allocated()},
                       {"reserved_bytes", memory.reserved()},
                       {"runtime_bytes", memory.runtime},
                       {"host_bytes", memory.host}});
}

Json routing_json(const std::optional<estimate::RoutingMargin>& margin) {
  if (!margin) return {};
  return Json::object({{"balanced_rows", margin->rows},
                       {"assumed_skew", margin->assumed_skew},
                       {"worst_skew", margin->worst_skew},
                       {"skew_limit", margin->skew_limit}});
}

Json software_json(const framework::Software& software) {
  return Json::object({{"framework", software.framework.name},
                       {"precision", name_of(software.precision)},
                       {"attention", name_of(software.attention)},
                       {"overlap", software.overlap},
                       {"method", name_of(software.method)},
                       {"routing", name_of(software.routing)},
                       {"optimizer", name_of(software.optimizer)}});
}

Json with_context(Json answer, const estimate::Problem& problem, const std::vector<search::Remedy>& remedies) {
  Json list = Json::list();
  for (const auto& [change, job, plan] : remedies) {
    list.push(Json::object({{"change", change}, {"job", job_json(job)}, {"plan", plan_json(plan, job)}}));
  }
  return answer.set("model", problem.model.name)
      .set("cluster", problem.cluster.name)
      .set("job", job_json(problem.job))
      .set("software", software_json(problem.software))
      .set("hardware_backed", problem.cluster.backed())
      .set("assumptions", assumptions(problem))
      .set("warnings", plan_warnings(problem))
      .set("remedies", list);
}

}  // namespace

Json layout_json(const estimate::Plan& plan, const layout::Job& job) {
  const layout::Layout& layout = plan.layout;
  Json layers = Json::list();
  for (const estimate::Stage& stage : plan.stages) layers.push(stage.layers);
  return Json::object({{"tp", layout.tp},
                       {"cp", layout.cp},
                       {"pp", layout.pp},
                       {"vpp", layout.vpp},
                       {"ep", layout.ep},
                       {"etp", layout.etp},
                       {"dp", layout.dp(job)},
                       {"micro_batch", layout.micro_batch},
                       {"zero", layout.zero},
                       {"recompute", name_of(layout.recompute)},
                       {"offload", name_of(layout.offload)},
                       {"sequence_parallel", layout.sequence_parallel},
                       {"schedule", name_of(layout.schedule)},
                       {"layers_per_stage", layers},
                       {"order", name_of(layout.order)},
                       {"layers_per_chunk", plan.layers_per_chunk},
                       {"recomputed_per_chunk", plan.recomputed_per_chunk()}});
}

Json phases_json(const schedule::PhaseTimes& phases) {
  Json json = Json::object();
  for (const auto phase : all_values<schedule::Phase>()) json.set(fmt::format("{}_s", name_of(phase)), phases[phase]);
  return json;
}

Json plan_json(const estimate::Plan& plan, const layout::Job& job) {
  Json stages = Json::list();
  for (const estimate::Stage& stage : plan.stages) stages.push(stage_json(stage));
  return Json::object({{"layout", layout_json(plan, job)},
                       {"step_time_s", plan.step_time},
                       {"step_time_range_s", std::vector{plan.fastest_likely, plan.slowest_likely}},
                       {"tokens_per_s", plan.tokens_per_s},
                       {"mfu", plan.mfu},
                       {"phases", phases_json(plan.phases)},
                       {"fits", plan.fits()},
                       {"headroom_bytes", plan.headroom},
                       {"peak_allocated_bytes", plan.peak(&StageMemory::allocated)},
                       {"peak_reserved_bytes", plan.peak(&StageMemory::reserved)},
                       {"recomputes_feed_forward", plan.recomputes_feed_forward},
                       {"routing", routing_json(plan.routing)},
                       {"stages", stages}});
}

Json estimate_json(const estimate::Problem& problem, const estimate::Plan& plan,
                   const std::vector<search::Remedy>& remedies, const std::optional<search::Explanation>& explanation) {
  Json operations = Json::list();
  for (const auto& [name, routed, time, saved] : estimate::Estimator(problem).operations(plan.layout)) {
    operations.push(Json::object({{"name", name}, {"routed", routed}, {"time_s", time}, {"saved_bytes", saved}}));
  }
  Json answer = plan_json(plan, problem.job).set("operations", operations);
  if (explanation) add_findings(answer, problem, {plan}, *explanation);
  return with_context(std::move(answer), problem, remedies);
}

Json ranking_json(const estimate::Problem& problem, const search::Ranking& ranking,
                  const std::vector<search::Remedy>& remedies, const search::Explanation& explanation) {
  Json plans = Json::list();
  for (const estimate::Plan& plan : ranking.plans) plans.push(plan_json(plan, problem.job));
  Json answer = Json::object({{"plans", plans}, {"ties", explanation.ties}});
  add_findings(answer, problem, ranking.plans, explanation);
  return with_context(std::move(answer), problem, remedies);
}

}  // namespace caravan::plan
