#include "cli/options.h"

#include <algorithm>

#include "cli/typed_command.h"
#include "model/config.h"
#include "model/request.h"
#include "plan/plan_file.h"
#include "plan/problem_request.h"

namespace caravan::cli {

bool is_one_machine(const cluster::Cluster& cluster) { return plan::is_one_machine(cluster); }

int read_gpus(const Arguments& arguments, const cluster::Cluster& cluster) {
  return plan::choose_gpus(arguments.count("--gpus", 1, cluster::kMaxGpus),
                           arguments.count("--nodes", 1, cluster::kMaxGpus), cluster);
}

Option model_option() { return problem_options().front().options.front(); }
Option json_option() { return {"--json", "", "Print one JSON object instead of text"}; }
Option output_option() { return {"-o,--output", "PLAN.json", "Save the plan, for export, estimate --plan and train"}; }

int read_seq(const Arguments& arguments, const model::Model& model) {
  return model::choose_seq(arguments.count("--seq", 1, model::kMaxSequence), model);
}

OptionGroup layout_options(const std::string& unset) {
  return {"Layout (" + unset + ")", groups_of<layout::LayoutChoices>().front().options};
}
layout::LayoutChoices read_layout(const Arguments& arguments) { return read_request<layout::LayoutChoices>(arguments); }
OptionGroup software_options() { return groups_of<framework::SoftwareRequest>().front(); }
std::vector<OptionGroup> problem_options() { return groups_of<plan::ProblemRequest>(); }

framework::Software read_software(const Arguments& arguments, const cluster::Accelerator& device,
                                  const model::Model& model) {
  return choose_software(read_request<framework::SoftwareRequest>(arguments), device, model);
}

estimate::Problem read_problem(const Arguments& arguments) {
  return read_problem(arguments, model::load_model(arguments["MODEL"]));
}

estimate::Problem read_problem(const Arguments& arguments, model::Model model) {
  return make_problem(read_request<plan::ProblemRequest>(arguments), std::move(model));
}

estimate::Problem read_problem(const Arguments& arguments, model::Model model, cluster::Cluster cluster, int gpus) {
  return make_problem(read_request<plan::ProblemRequest>(arguments), std::move(model), std::move(cluster), gpus);
}

void refuse_beside_plan(const Arguments& arguments, const OptionGroup& group) {
  for (const Option& option : group.options) {
    const bool typed =
        std::ranges::any_of(option.spellings(), [&](const auto& name) { return arguments.is_typed(name); });
    if (typed) throw InputError("--plan settles {}: leave one of the two out", option.name);
  }
}

layout::LayoutChoices read_planned_layout(const Arguments& arguments, const model::Model& model,
                                          const layout::Job& job) {
  if (!arguments.has("--plan")) return read_layout(arguments);
  refuse_beside_plan(arguments, layout_options(""));
  return plan::read_plan_file(arguments["--plan"]).layout_for(model, job);
}

}  // namespace caravan::cli
