#pragma once

#include <memory>
#include <vector>

#include "estimate/lessons.h"
#include "learn/runs_table.h"

namespace caravan::learn {

/// A run of the user's, as a problem with one layout.
struct Sample {
  std::string where;
  estimate::Problem problem;
  layout::Layout layout;
  Outcome outcome;
  /// The layout is the planner's guess at what the table leaves open.
  bool is_guessed = false;
};

/// What some runs imply for any problem. It is a Gaussian process whose features are the estimator's own slopes by each
/// factor, and is solved again at its answer until that stands still. docs/resource-model.md has the formulas.
class Posterior {
 public:
  /// Refuses a run that is too far from its prediction to be the one described.
  explicit Posterior(std::vector<Sample> samples);
  Posterior(const Posterior&) = delete;
  Posterior& operator=(const Posterior&) = delete;
  ~Posterior();

  estimate::Lessons lessons_for(const estimate::Problem& problem) const;

 private:
  class Solver;
  std::unique_ptr<Solver> solver_;
};

/// Gives a problem that has no lessons these.
void teach(estimate::Problem& problem, estimate::Lessons lessons);

}  // namespace caravan::learn
