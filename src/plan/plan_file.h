#pragma once

#include "base/json_writer.h"
#include "base/settings.h"
#include "estimate/plan.h"
#include "estimate/problem.h"
#include "model/config.h"

// A plan with all that it was made from, as JSON. docs/formats.md describes the format.
namespace caravan::plan {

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
  /// Its layout, for a run that must be of the model and the job that it was made for.
  layout::LayoutChoices layout_for(const model::Model& model, const layout::Job& job) const;
};

PlanFile read_plan_file(const std::string& path);
/// The problem's model must have been read from `config`.
std::string plan_file_text(const model::Config& config, const estimate::Problem& problem, const estimate::Plan& plan);

/// A layout as plans and checkpoints hold it.
Json layout_json(const layout::Layout& layout);
layout::Layout layout_from(const Field& table);

/// `-o`, for a command that saves a plan.
Settings::Row list_plan_file(Settings& settings, std::optional<std::string>& path);

}  // namespace caravan::plan
