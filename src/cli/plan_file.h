#pragma once

#include "base/json_writer.h"
#include "cli/command.h"
#include "estimate/plan.h"
#include "estimate/problem.h"
#include "model/config.h"

// A plan with all that it was made from, as JSON. docs/formats.md describes the format.
namespace caravan::cli {

struct PlanFile {
  std::string path;
  model::Config config;
  estimate::Problem problem;
  /// Legal for the problem.
  layout::Layout layout;
  Seconds predicted_step_time;
  std::string text;

  /// Estimates the layout again, and warns if that differs from the prediction in the file.
  estimate::Plan reproduce() const;
};

PlanFile read_plan_file(const std::string& path);

/// A layout as plans and checkpoints hold it.
Json layout_json(const layout::Layout& layout);
layout::Layout layout_from(const Field& table);

/// The problem must have been read from `arguments` and `config`.
std::string plan_file_text(const Arguments& arguments, const model::Config& config, const estimate::Problem& problem,
                           const estimate::Plan& plan);

Option output_option();
/// Writes the file that `-o` names, if any.
void save_plan(const Arguments& arguments, const model::Config& config, const estimate::Problem& problem,
               const estimate::Plan& plan);

/// Refuses each of these options that was typed, because the file of `--plan` settles it.
void refuse_beside_plan(const Arguments& arguments, const OptionGroup& group);

/// The layout of `--plan`, which must have been made for this model and job, or else the layout flags.
layout::LayoutChoices read_planned_layout(const Arguments& arguments, const model::Model& model,
                                          const layout::Job& job);

}  // namespace caravan::cli
