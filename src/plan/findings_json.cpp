#include "base/names.h"
#include "plan/findings.h"
#include "plan/plan_json.h"

namespace caravan::plan {
namespace {

using estimate::Plan;

Json bottleneck_json(const Plan& plan, const search::Bottleneck& worst) {
  return Json::object({{"cause", worst.phase ? name_of(*worst.phase) : "recomputation"},
                       {"time_s", worst.time},
                       {"share", worst.time / plan.step_time},
                       {"link", worst.link.empty() ? Json() : Json(worst.link)},
                       {"slowest_stage", worst.slowest_stage},
                       {"stage_imbalance", worst.imbalance},
                       {"fullest_stage", worst.fullest_stage}});
}

Json what_if_json(const layout::Job& job, const Plan& best, const search::WhatIf& what_if, search::Effort effort) {
  return Json::object({{"change", what_if.link ? "bandwidth" : "memory"},
                       {"link", what_if.link},
                       {"factor", what_if.factor},
                       {"step_time_s", what_if.plan.step_time},
                       {"speedup", best.step_time / what_if.plan.step_time},
                       {"searched", effort == search::Effort::Search},
                       {"flags", as_flags(what_if.plan.layout)},
                       {"layout", layout_json(what_if.plan, job)}});
}

std::string_view verdict(const Plan& best, const Plan& rival) {
  if (!rival.fits()) return "does_not_fit";
  if (search::ties(best, rival)) return "tie";
  return best.fits() && best.step_time < rival.step_time ? "slower" : "faster";
}

Json versus_json(const layout::Job& job, const Plan& best, const search::Attempt& versus) {
  if (!versus.plan) return Json::object({{"verdict", "illegal"}, {"rule", versus.rule}, {"plan", Json()}});
  const Plan& rival = *versus.plan;
  schedule::PhaseTimes gaps = rival.phases;
  gaps += best.phases * -1;
  return Json::object({{"verdict", verdict(best, rival)},
                       {"rule", Json()},
                       {"gap_s", rival.step_time - best.step_time},
                       {"phase_gaps", phases_json(gaps)},
                       {"shortfall_bytes", rival.shortfall()},
                       {"flags", as_flags(rival.layout)},
                       {"plan", plan_json(rival, job)}});
}

}  // namespace

void add_findings(Json& answer, const estimate::Problem& problem, const std::vector<Plan>& plans,
                  const search::Explanation& explanation) {
  const Plan& best = plans.front();
  Json what_ifs = Json::list();
  for (const search::WhatIf& what_if : explanation.what_ifs)
    what_ifs.push(what_if_json(problem.job, best, what_if, explanation.effort));
  answer.set("bottleneck", bottleneck_json(best, explanation.bottleneck)).set("what_ifs", what_ifs);
  if (explanation.versus) answer.set("versus", versus_json(problem.job, best, *explanation.versus));
  answer.set("findings", findings(problem, plans, explanation));
}

}  // namespace caravan::plan
