#pragma once

#include "base/report/output.h"
#include "cost/goodput/request.h"
#include "plan/answer.h"
#include "plan/problem_request.h"

// `caravan estimate` and `caravan plan`.
namespace caravan::recommend {

/// What both take.
struct Request {
  Partial<plan::ProblemRequest> problem;
  /// A launch that gives what the flags leave out.
  std::optional<std::string> from;
  std::optional<std::string> measured;
  layout::LayoutChoices layout;
  Partial<goodput::RunRequest> run;
  Output output;
  std::optional<std::string> plan_file;
  std::optional<std::string> trace;
};

struct EstimateRequest : Request {
  /// In the place of `problem`.
  std::optional<std::string> saved_plan;
};
void list_settings(Settings& settings, EstimateRequest& request);
plan::Estimate run_estimate(const EstimateRequest& request);

/// A count, or the two ends of a range of them: 64..4096.
struct Sizes {
  static constexpr std::string_view kTypeName = "Sizes";
  static Sizes parse(std::string_view text, std::string_view what);
  std::string text() const;

  int low = 0;
  std::optional<int> high;
};

/// Layout flags inside one argument.
struct LayoutFlags {
  static constexpr std::string_view kTypeName = "Flags";
  static LayoutFlags parse(std::string_view text, std::string_view what);
  std::string text() const;

  layout::LayoutChoices choices;
};

struct PlanRequest : Request {
  std::optional<Sizes> gpus;
  std::optional<Sizes> nodes;
  std::optional<double> headroom;
  std::optional<LayoutFlags> versus;
  bool what_if = false;
  int top = 5;
  bool exhaustive = false;
};
void list_settings(Settings& settings, PlanRequest& request);
plan::Ranking run_plan(const PlanRequest& request);

}  // namespace caravan::recommend
