#include "report/plan_json.h"

#include "base/names.h"

namespace caravan::report {
namespace {

using estimate::StageMemory;

Json job_json(const layout::Job& job) {
  return Json::object({{"gpus", job.gpus}, {"seq", job.seq}, {"global_batch", job.global_batch}});
}

Json stage_json(const estimate::Stage& stage) {
  const StageMemory& memory = stage.memory;
  return Json::object({{"layers", stage.layers},
                       {"in_flight", stage.in_flight},
                       {"state_bytes", memory.state},
                       {"activation_bytes", memory.activations},
                       {"workspace_bytes", memory.workspace},
                       {"allocated_bytes", memory.allocated()},
                       {"reserved_bytes", memory.reserved()},
                       {"runtime_bytes", memory.runtime}});
}

Json with_context(Json answer, const estimate::Problem& problem, const std::vector<search::Remedy>& remedies) {
  Json list = Json::list();
  for (const auto& [change, job, plan] : remedies) {
    list.push(Json::object({{"change", change}, {"job", job_json(job)}, {"plan", plan_json(plan, job)}}));
  }
  return answer.set("model", problem.model.name)
      .set("cluster", problem.cluster.name)
      .set("job", job_json(problem.job))
      .set("software", Json::object({{"framework", problem.software.framework.name},
                                     {"precision", name_of(problem.software.precision)}}))
      .set("remedies", list);
}

}  // namespace

Json layout_json(const estimate::Plan& plan, const layout::Job& job) {
  const layout::Layout& layout = plan.layout;
  Json layers = Json::list();
  for (const estimate::Stage& stage : plan.stages) layers.push(stage.layers);
  return Json::object({{"pp", layout.pp},
                       {"ep", layout.ep},
                       {"dp", layout.dp(job)},
                       {"micro_batch", layout.micro_batch},
                       {"zero", layout.zero},
                       {"recompute", name_of(layout.recompute)},
                       {"schedule", "1f1b"},
                       {"layers_per_stage", layers}});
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
                       {"tokens_per_s", plan.tokens_per_s},
                       {"mfu", plan.mfu},
                       {"phases", phases_json(plan.phases)},
                       {"fits", plan.fits()},
                       {"headroom_bytes", plan.headroom},
                       {"peak_allocated_bytes", plan.peak(&StageMemory::allocated)},
                       {"peak_reserved_bytes", plan.peak(&StageMemory::reserved)},
                       {"stages", stages}});
}

Json estimate_json(const estimate::Problem& problem, const estimate::Plan& plan,
                   const std::vector<search::Remedy>& remedies) {
  return with_context(plan_json(plan, problem.job), problem, remedies);
}

Json ranking_json(const estimate::Problem& problem, const search::Ranking& ranking,
                  const std::vector<search::Remedy>& remedies) {
  Json plans = Json::list();
  for (const estimate::Plan& plan : ranking.plans) plans.push(plan_json(plan, problem.job));
  return with_context(Json::object({{"plans", plans}, {"legal_layouts", ranking.legal}}), problem, remedies);
}

}  // namespace caravan::report
