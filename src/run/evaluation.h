#pragma once

#include "run/request.h"

// `caravan evaluate`
namespace caravan::run {

struct EvaluateRequest : Partial<EvaluateSettings> {
  std::vector<std::string> command_line;
};
void list_settings(Settings& settings, EvaluateRequest& request);
/// The same settings, as `train` has them.
TrainRequest as_training(EvaluateRequest request);

struct EvaluatedModel {
  std::string model;
  /// The mean cross-entropy, in nats.
  double loss = 0;
  /// Those that have a loss.
  std::int64_t tokens = 0;
  int seq = 0;
};
void list_columns(Columns<EvaluatedModel>& columns);
void compose(Document& document, const EvaluatedModel& result);

}  // namespace caravan::run
