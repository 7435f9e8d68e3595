#pragma once

#include "cli/command.h"
#include "estimate/problem.h"

// Options that several commands share, each beside the function that reads it.
namespace caravan::cli {

Option model_option();
Option json_option();
Option output_option();
void refuse_beside_plan(const Arguments& arguments, const OptionGroup& group);
layout::LayoutChoices read_planned_layout(const Arguments& arguments, const model::Model& model,
                                          const layout::Job& job);

/// `--seq`, or else 4096 or the model's whole context if that is shorter.
int read_seq(const Arguments& arguments, const model::Model& model);

/// `unset` says what a flag that is left out means.
OptionGroup layout_options(const std::string& unset);
layout::LayoutChoices read_layout(const Arguments& arguments);

OptionGroup software_options();
framework::Software read_software(const Arguments& arguments, const cluster::Accelerator& device,
                                  const model::Model& model);

/// "a, b or c", for the help.
template <Named Enum>
std::string values_of() {
  std::string text = join_names(all_values<Enum>());
  return text.replace(text.rfind(", "), 2, " or ");
}

/// An option that takes one of these values. They stand in `help` at its "{}".
template <Named Enum>
Option one_of(std::string name, std::string value, std::string_view help, bool required = false) {
  const auto choices = names(Enum{});
  return {std::move(name), std::move(value), fmt::format(fmt::runtime(help), values_of<Enum>()), required,
          std::vector<std::string>(choices.begin(), choices.end())};
}

/// A job on such a cluster takes all of it, unless it names a size.
bool is_one_machine(const cluster::Cluster& cluster);
/// `--gpus` or `--nodes`, in GPUs.
int read_gpus(const Arguments& arguments, const cluster::Cluster& cluster);

/// The model, the cluster, the job and the software.
std::vector<OptionGroup> problem_options();
estimate::Problem read_problem(const Arguments& arguments);
/// The same for a model that does not come from MODEL.
estimate::Problem read_problem(const Arguments& arguments, model::Model model);
/// The same on a number of GPUs that the caller chooses. Unless it is given, the global batch is a multiple of it.
estimate::Problem read_problem(const Arguments& arguments, model::Model model, cluster::Cluster cluster, int gpus);

}  // namespace caravan::cli
