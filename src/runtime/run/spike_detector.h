#pragma once

#include <optional>

#include "base/fields.h"
#include "base/json_writer.h"
#include "data/dataset.h"
#include "run/request.h"
#include "run/run_report.h"

namespace caravan::run {

/// When a run evaluates, and what ends it early or turns it back.
struct Watching {
  int steps = 1;
  /// 0 for a run that does not evaluate.
  int evaluate_every = 0;
  std::optional<double> target_loss;
  Reaction on_spike{};
  double spike_size = 0;
  Reaction on_worsening{};
  int patience = 0;
  int max_rollbacks = 0;
  /// Tells the validation data from others; empty if there is none.
  std::string validation;

  bool evaluates(int step) const { return evaluate_every > 0 && (step % evaluate_every == 0 || step == steps); }
};

Watching choose_watching(const TrainRequest& request, int steps, const data::Dataset& data, bool has_checkpoints);

/// Judges a run by its losses. Every rank has one and gives it the same numbers, so all decide alike.
class SpikeDetector {
 public:
  /// `stored` is what `to_json` gave a checkpoint; without it the run is at its start.
  SpikeDetector(const Watching& watching, const std::optional<Field>& stored);
  Json to_json() const;

  void observe_initial(double validation_loss) { initial_ = validation_loss; }
  /// The losses of the next step, which are finite.
  void observe(int step, double loss, std::optional<double> validation_loss);

  /// These describe the trouble if `step`, the last one observed, confirmed it.
  std::optional<std::string> spike(int step) const;
  /// A rise of the loss that was too slow for a spike.
  std::optional<std::string> slow_rise(int step) const;
  std::optional<std::string> worsening(int step) const;
  /// Why the run is complete after `step`, if it is.
  std::optional<Ending> completion(int step) const;

  /// The last step whose weights are free of a spike that has begun, or that begins just after `step`.
  int before_spike(int step) const;
  /// The newest checkpoint at or before each of these steps is from before a spike that has not recovered, or that may
  /// be beginning at `step`.
  std::vector<int> steps_before_spikes(int step) const;
  int unrecovered_spikes() const { return static_cast<int>(spikes_.size()); }
  /// Describes the trouble if the validation loss is above the one before the first step.
  std::optional<std::string> regression() const;
  /// Fills in what it knows. `saved` are the steps of the checkpoints, newest first.
  void describe(Outcome& outcome, const std::vector<int>& saved) const;
  std::optional<Validation> best() const { return best_; }

  int rollbacks() const { return rollbacks_; }
  bool may_roll_back() const { return rollbacks_ < watching_.max_rollbacks; }
  /// Global batches that rollbacks have left behind.
  int skipped() const { return skipped_; }
  /// The detector of a run that goes back `steps` steps, to where this one was `stored`. The data does not go back.
  SpikeDetector rolled_back(int steps, const std::optional<Field>& stored) const;

 private:
  void watch_for_slow_rise(int step);

  Watching watching_;
  double smoothed_ = 0;
  /// The steps in `smoothed_`.
  int smoothed_steps_ = 0;
  /// The latest steps in a row that were far above `calm_`, the smoothed loss before them.
  int high_steps_ = 0;
  double calm_ = 0;
  /// The lowest smoothed loss, and the last step that was near it.
  std::optional<double> lowest_;
  int low_step_ = 0;
  /// The step that last confirmed a slow rise.
  int risen_at_ = 0;
  std::vector<Spike> spikes_;
  std::optional<double> initial_;
  std::optional<Validation> last_;
  std::optional<Validation> best_;
  /// Evaluations since the best.
  int worse_ = 0;
  int rollbacks_ = 0;
  int skipped_ = 0;
};

}  // namespace caravan::run
