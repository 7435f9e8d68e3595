#pragma once

#include <set>

#include "learn/posterior.h"

// Which layout to try next.
namespace caravan::tune {

struct Candidate {
  /// With the lessons so far.
  estimate::Problem problem;
  estimate::Plan plan;
  /// The share of the best trial's step that it is expected to save, if it counts for nothing when it loses. That is
  /// high for a layout that is likely to win, and for one of which little is known.
  double gain = 0;
};

class Chooser {
 public:
  /// `problem` has no lessons. Without a `headroom`, plans keep what the error on memory calls for.
  Chooser(estimate::Problem problem, layout::LayoutChoices fixed, std::optional<double> headroom);

  /// A run to learn from, of this job or any other.
  void observe(learn::Sample sample);
  /// A trial of this job. Its layout is not chosen again, whatever came of it.
  void observe_trial(learn::Sample sample);

  /// The planner's pick until a trial has run, and then the highest gain. Nothing if no untried layout fits.
  std::optional<Candidate> next();

  /// As it is predicted now.
  Candidate predict(const learn::Sample& trial);
  /// The fastest trial that ran.
  const learn::Sample* best() const { return best_ ? &samples_[*best_] : nullptr; }

 private:
  struct Entry {
    /// In `variants_`.
    std::size_t variant;
    layout::Layout layout;
    auto operator<=>(const Entry&) const = default;
  };

  estimate::Problem taught(estimate::Problem problem);
  void add_to_pool(std::size_t variant, const estimate::Problem& problem, int top);
  Entry kind_of(std::size_t variant, layout::Layout layout) const;

  /// The job, under each choice of software that is tuned.
  std::vector<estimate::Problem> variants_;
  layout::LayoutChoices fixed_;
  std::optional<double> headroom_;
  std::set<Entry> pool_;
  std::set<Entry> tried_;
  std::vector<learn::Sample> samples_;
  std::optional<std::size_t> best_;
  /// Of `samples_`; null until it is wanted.
  std::unique_ptr<learn::Posterior> posterior_;
};

}  // namespace caravan::tune
