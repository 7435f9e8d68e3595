#include "plan/scaling_report.h"

#include <algorithm>

#include "base/names.h"
#include "base/report/table.h"
#include "plan/plan_json.h"

namespace caravan::plan {
namespace {

layout::Job resized(layout::Job job, int gpus) {
  job.gpus = gpus;
  return job;
}

}  // namespace

std::string scaling_text(const estimate::Problem& problem, const std::vector<search::ScalePoint>& points) {
  const std::string_view noun = problem.cluster.accelerator.noun();
  Table table({fmt::format("{}s", noun), "Step", "Tokens/s", "MFU", "Efficiency", "<Best layout"});
  Table causes({"", "<"});
  for (const search::ScalePoint& point : points) {
    if (!point.cause.empty()) causes.add({with_commas(point.gpus), point.cause});
    if (!point.plan) {
      table.add({with_commas(point.gpus), "-", "-", "-", "-", "none"});
      continue;
    }
    const estimate::Plan& plan = *point.plan;
    table.add({with_commas(point.gpus), to_string(plan.step_time), short_count(plan.tokens_per_s), percent(plan.mfu),
               percent(point.efficiency), describe(plan.layout, resized(problem.job, point.gpus))});
  }
  std::string text = fmt::format(
      "Scaling at {} a step. Efficiency is tokens/s per {}, over that of the smallest size that fits.\n\n{}\n",
      counted(problem.job.global_batch, "sequence"), noun, table.render());
  if (const std::string why = causes.render(); !why.empty()) text += "What holds each size back:\n" + why + '\n';
  const bool fits = std::ranges::any_of(points, [](const auto& point) { return point.plan.has_value(); });
  return text + (fits ? "The largest size that fits:\n" : "No size fits. The largest with a legal layout:\n");
}

Json scaling_json(const estimate::Problem& problem, const std::vector<search::ScalePoint>& points) {
  Json list = Json::list();
  for (const search::ScalePoint& point : points) {
    list.push(Json::object({{"gpus", point.gpus},
                            {"efficiency", point.plan ? Json(point.efficiency) : Json()},
                            {"cause", point.cause.empty() ? Json() : Json(point.cause)},
                            {"plan", point.plan ? plan_json(*point.plan, resized(problem.job, point.gpus)) : Json()}}));
  }
  return list;
}

std::string fewest_text(const estimate::Problem& problem, bool fits, layout::Offload offload) {
  const cluster::Cluster& cluster = problem.cluster;
  const std::string size = counted(problem.job.gpus, cluster.accelerator.noun());
  const std::string how =
      offload == layout::Offload::None ? "without offloading" : fmt::format("with --offload {}", name_of(offload));
  if (!fits) return fmt::format("No size fits {}. The largest tried with a legal layout is {}.\n\n", how, size);
  const int nodes = problem.job.gpus / cluster.gpus_per_node;
  return fmt::format("The fewest that fit {}: {}{}. Give --gpus or --nodes for another size, or a range.\n\n", how,
                     size, nodes > 1 ? fmt::format(" ({})", counted(nodes, "node")) : "");
}

}  // namespace caravan::plan
