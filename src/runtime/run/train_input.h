#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "estimate/problem.h"
#include "run/request.h"
#include "runtime/run/saved_run.h"
#include "runtime/run/spike_detector.h"
#include "runtime/train/model_folder.h"
#include "runtime/train/trainer.h"
#include "runtime/train/weights.h"

namespace caravan::run {

/// All that `train` was given, read and checked.
struct TrainInput {
  /// With what was inherited, and what a plan gave.
  TrainRequest request;
  /// Its layout is set only if the user gave one.
  train::Run run;
  bool layout_given = false;
  bool on_gpu = false;
  /// Attention on a GPU repeats bit for bit too, and is the slower for it.
  bool deterministic = false;
  framework::Software software;
  std::optional<cluster::Cluster> cluster;
  std::string config_json;
  std::unique_ptr<data::Dataset> data;
  /// A folder or a lone file. Empty for bytes.
  std::string tokenizer;
  /// What is saved beside the result's weights.
  train::Companions companions;
  /// MODEL, as an adapter names it.
  train::BaseModel base;
  /// Null to start from the seed, or from a checkpoint that is not an adapter's.
  std::unique_ptr<train::StoredWeights> weights;
  /// Set if MODEL is another run's checkpoint.
  std::optional<SavedRun> parent;
  std::unique_ptr<train::StoredWeights> teacher_weights;
  std::string out;
  Watching watching;
  /// The steps of checkpoints that an earlier start was told to keep, and that this one would not.
  std::vector<int> kept;
  /// For later starts.
  Json inheritable;
  std::vector<std::string> warnings;

  bool takes_parents_state() const { return parent && parent->optimizer() == run.recipe.optimizer; }
  /// Of the weights that the run writes, or of those among them that are not quantised.
  at::ScalarType save_type() const;
  bool saves_quantised() const { return request->save_type == SaveType::Quantised; }

  /// Nothing if checkpoints go by the clock.
  std::optional<int> steps_between_saves() const {
    return request->checkpoint_every ? request->checkpoint_every->steps : std::nullopt;
  }
  bool saves() const { return steps_between_saves() != 0; }
  /// How many of the newest may not make room on a full disk.
  int checkpoints_to_spare() const { return request[&TrainSettings::keep_checkpoints].value_or(1); }
};

/// Writes nothing but tokenized text, and allocates nothing of the model's size.
TrainInput read_train_input(const TrainRequest& request, int ranks, nn::Purpose purpose = nn::Purpose::Training);

}  // namespace caravan::run
