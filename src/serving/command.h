#pragma once

#include "base/report/output.h"
#include "cost/goodput/request.h"
#include "serving/report.h"

// `caravan inference`.
namespace caravan::serving {

/// What the user has fixed of a replica's shape.
struct ReplicaRequest {
  std::optional<int> tp;
  std::optional<int> pp;
  std::optional<int> ep;

  bool empty() const { return !tp && !pp && !ep; }
};

struct InferenceRequest {
  std::string model;
  std::string cluster;
  int context = 0;
  std::optional<int> output_tokens;
  /// Its prompt and its output follow from those two.
  Requests requests;
  std::string engine = kDefaultEngine;
  std::optional<NumberFormat> weights;
  std::optional<NumberFormat> cache;
  ReplicaRequest replica;
  bool disaggregate = false;
  ReplicaRequest prefill;
  goodput::TariffRequest tariff;
  Output output;
};
void list_settings(Settings& settings, InferenceRequest& request);
Serving run_inference(const InferenceRequest& request);

}  // namespace caravan::serving
