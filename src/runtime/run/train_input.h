#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "data/dataset.h"
#include "estimate/problem.h"
#include "run/request.h"
#include "runtime/train/model_folder.h"
#include "runtime/train/trainer.h"
#include "runtime/train/weights.h"

namespace caravan::run {

/// All that `train` was given, read and checked.
struct TrainInput {
  struct Saving {
    /// With neither, the interval follows from the failure rate.
    std::optional<int> every_steps;
    std::optional<Seconds> every_time;
    /// In 1,000 node-days. The default is that of Meta's research cluster (arXiv 2410.21680).
    double failure_rate = 6.5;
    bool failure_rate_given = false;
    int keep = 3;
    /// The user named that number, so none of those may make room on a full disk.
    bool keep_given = false;
    /// The steps of checkpoints that an earlier start was told to keep, and that this one would not.
    std::vector<int> kept;

    bool enabled() const { return every_steps != 0; }
  };
  /// Its layout is set only if the user gave one.
  train::Run run;
  bool layout_given = false;
  /// Experts may move. Without a number of spare slots, they get one if memory allows.
  bool migrates = true;
  std::optional<int> spare_slots;
  bool on_gpu = false;
  /// Attention on a GPU repeats bit for bit too, and is the slower for it.
  bool deterministic = false;
  Seconds timeout;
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
  /// Null to start from the seed.
  std::unique_ptr<train::StoredWeights> weights;
  std::string out;
  /// An earlier run in `out` is set aside, and not resumed.
  bool fresh = false;
  Saving saving;
  std::vector<std::string> words;
  /// What a later start inherits, as a command line.
  std::vector<std::string> flags;
  std::optional<std::string> trace;
  std::vector<std::string> warnings;
};

/// Writes nothing but tokenized text, and allocates nothing of the model's size.
TrainInput read_train_input(const cli::Arguments& arguments, int ranks);
TrainInput read_train_input(const TrainRequest& request, int ranks);

}  // namespace caravan::run
