#pragma once

#include "data/dataset.h"
#include "run/request.h"
#include "runtime/train/checkpoint.h"
#include "runtime/train/model_folder.h"

namespace caravan::run {

/// What a checkpoint says of its run, for all that starts from it other than that run's own next start.
class SavedRun {
 public:
  explicit SavedRun(const train::Checkpoint& checkpoint);
  /// Nothing if `path` is not a checkpoint's folder.
  static std::optional<SavedRun> at(const std::string& path);

  const std::filesystem::path& path() const { return path_; }
  int step() const { return step_; }
  /// Tells it from other checkpoints.
  std::string fingerprint() const;

  model::Config config() const;
  /// With the tensors that the checkpoint has.
  nn::ModelArgs model_args(const model::Model& model) const;
  bool has_router_bias() const { return run_["router_bias"].flag(); }
  bool is_adapter() const { return run_["lora"].present(); }
  framework::Optimizer optimizer() const;
  /// That its optimizer's state has seen.
  std::int64_t updates() const;
  /// At its step. Release 0.1.0 did not record it.
  std::optional<double> learning_rate() const;
  data::Consumed consumed() const;
  Partial<TrainSettings> settings() const;

  // What its run saves a model with.
  at::ScalarType save_type() const;
  train::Companions companions() const;
  train::BaseModel base() const;
  /// The folder of an adapter's frozen weights.
  std::string base_folder() const;
  /// What those were when it was trained.
  std::string base_fingerprint() const;

 private:
  std::filesystem::path path_;
  int step_;
  Field run_;
};

/// The checkpoint that `argument` names, or those of a run's folder, newest first.
std::vector<std::filesystem::path> checkpoints_at(const std::string& argument);

at::ScalarType scalar_type_of(SaveType type);

}  // namespace caravan::run
