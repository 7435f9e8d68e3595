#pragma once

#include "base/error.h"
#include "plan/change.h"
#include "plan/plan_row.h"
#include "search/explanation.h"
#include "search/remedies.h"
#include "search/scaling.h"

// The results of `estimate` and `plan`.
namespace caravan::plan {

/// The user's own launch, which `--from` names.
struct GivenLaunch {
  std::string path;
  /// Its arguments that may bear on the cost, and that were not understood.
  std::vector<std::string> unread;
  /// For `plan`: its own layout, if that is legal on this many GPUs; and what turns it into the best plan.
  std::optional<estimate::Plan> plan;
  std::vector<Change> changes;
  /// Each by itself, for the best plan.
  std::vector<FasterSetting> faster;
};

/// A framework that `plan` chose among.
struct Contender {
  std::string framework;
  /// Its best; nothing if it cannot run the job.
  std::optional<estimate::Plan> plan;
  std::string refusal;
};

/// What both say of a problem.
struct Answer {
  Answer(estimate::Problem posed, std::vector<estimate::Plan> found, const layout::LayoutChoices& choices = {},
         search::Effort effort = search::Effort::Nearby);

  estimate::Problem problem;
  /// Best first; at least one.
  std::vector<estimate::Plan> plans;
  /// For when the first does not fit.
  std::vector<search::Remedy> remedies;
  search::Explanation explanation;
  std::optional<goodput::RunTerms> terms;
  /// What stays as it is when a page tries other sizes.
  layout::LayoutChoices fixed;
  /// MODEL and the flags that give `problem`, for a page to show how to ask again.
  std::vector<std::string> problem_words;
  /// Why `export` refuses the best plan under its own framework; nothing if it does not.
  std::optional<std::string> launch_refusal;
  std::optional<GivenLaunch> given;

  const estimate::Plan& best() const { return plans.front(); }
  std::vector<PlanRow> rows() const;
};

struct Estimate : Answer {
  using Answer::Answer;
};

struct Ranking : Answer {
  using Answer::Answer;
  /// For a range of sizes, in increasing order.
  std::vector<search::ScalePoint> scaling;
  /// No size was given, so it is the smallest that fits.
  bool is_fewest = false;
  /// The chosen one first. Empty if the user named the framework.
  std::vector<Contender> contenders;
};

void list_columns(Columns<Estimate>& columns);
void list_columns(Columns<Ranking>& columns);
void compose(Document& document, const Estimate& estimate);
void compose(Document& document, const Ranking& ranking);
std::string to_csv(const Answer& answer);

inline ExitCode exit_code(const Answer& answer) {
  return answer.best().fits() ? ExitCode::Done : ExitCode::NothingFits;
}

/// A row for each size.
Table scaling_table(const estimate::Problem& problem, const std::vector<search::ScalePoint>& points);

}  // namespace caravan::plan
