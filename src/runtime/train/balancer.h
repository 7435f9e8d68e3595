#pragma once

#include <deque>

#include "base/fields.h"
#include "base/json_writer.h"
#include "placement/load_history.h"
#include "runtime/nn/expert_bank.h"
#include "runtime/train/optimizer.h"

namespace caravan::train {

// Moves experts' values within an expert group, all of whose members make each call together.
//
// Only an expert's owner updates it. A copy sends its gradient there and gets the new weights back, so it needs no
// optimizer state, counts once in the gradient norm, and cannot drift.

/// `stack` is one of the bank's.
void add_gradients_of_copies(ProcessGroup& group, const nn::ExpertBank& bank, const nn::Parameter& stack);
void refresh_copies(ProcessGroup& group, const nn::ExpertBank& bank, const nn::Parameter& stack);

/// Between steps, moves weights and optimizer state to where `next` has them.
void migrate(ProcessGroup& group, nn::ExpertBank& bank, const placement::Placement& next, Optimizer& optimizer);

/// Evens out a stage's expert loads between steps: by the routers' biases, and by moving and copying experts.
class Balancer {
 public:
  struct Options {
    /// Each step an expert's bias falls by this if it had more than the mean load, and rises if less.
    double bias_rate = 0;
    /// Empty if experts stay where they are.
    std::optional<placement::MigrationTimes> migration_times;
  };
  /// Of this stage's layers in one step.
  struct Outcome {
    int layers = 0;
    /// The sum of each layer's busiest rank over its mean.
    double imbalance = 0;
    int experts_moved = 0;
  };

  /// `stage` is every rank that holds these layers; `expert_groups` of them make up a stage.
  Balancer(std::deque<nn::ExpertBank>& banks, comm::Group stage, std::shared_ptr<ProcessGroup> expert_group,
           int expert_groups, const Options& options);

  /// All ranks of the stage call it, and reach the same decisions.
  Outcome after_step(const nn::Tally& tally, int steps_left, Optimizer& optimizer);

  /// By layer, each expert's rows in a step, as a mean over the last few.
  std::map<int, std::vector<double>> recent_loads() const;

  Json to_json() const;
  /// Names the slots as `to_json` had them. Their values are up to the caller.
  void restore(const Field& layers);

 private:
  std::deque<nn::ExpertBank>& banks_;
  comm::Group stage_;
  std::shared_ptr<ProcessGroup> expert_group_;
  int expert_groups_;
  Options options_;
  std::vector<placement::LoadHistory> histories_;
};

}  // namespace caravan::train
