#pragma once

#include "base/report/output.h"
#include "cost/goodput/request.h"
#include "serving/report.h"

// `caravan inference`.
namespace caravan::serving {

struct InferenceRequest {
  std::string model;
  std::string cluster;
  int context = 0;
  std::optional<int> output_tokens;
  /// Its prompt and its output follow from those two.
  Requests requests;
  std::optional<int> tp;
  std::optional<int> pp;
  goodput::TariffRequest tariff;
  Output output;
};
void list_settings(Settings& settings, InferenceRequest& request);
Serving run_inference(const InferenceRequest& request);

}  // namespace caravan::serving
