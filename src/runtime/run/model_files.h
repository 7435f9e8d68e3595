#pragma once

#include "model/config.h"
#include "runtime/run/hub_record.h"
#include "runtime/run/train_input.h"

namespace caravan::run {

/// MODEL and --tokenizer, either of which may be on the Hub.
class ModelFiles {
 public:
  /// Fetches no more than the config.
  ModelFiles(const TrainSettings& given, const std::optional<SavedRun>& parent);

  const model::Config& config() const { return config_; }

  /// Opens the weights, and returns the folder to look for a tokenizer in.
  std::string open(TrainInput& input) const;

  /// Once the data is read, settles what is saved beside the weights. Refuses a run whose model could not learn to
  /// stop.
  void prepare_result(TrainInput& input) const;

  std::string teacher_folder(const TrainSettings& given) const;

 private:
  /// MODEL's, if it has one.
  std::string folder() const;

  const std::optional<SavedRun>& parent_;
  std::optional<model::HubId> model_;
  std::optional<model::HubId> tokenizer_;
  bool from_scratch_;
  data::HubPart part_;
  HubRecord record_;
  model::Config config_;
};

/// Leaves them out of a run that is not to train them. Stored weights have the last word, once they are opened.
void settle_mtp_layers(TrainInput& input);

}  // namespace caravan::run
