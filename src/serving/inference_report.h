#pragma once

#include <string>
#include <vector>

#include "base/json_writer.h"
#include "cost/goodput/run_needs.h"
#include "serving/inference.h"

namespace caravan::serving {

/// All that `inference` answers.
struct Serving {
  const model::Model& model;
  const cluster::Cluster& cluster;
  const InferencePricer& pricer;
  Requests requests;
  goodput::Tariff tariff;
  /// Best first; at least one.
  std::vector<Deployment> deployments;
  std::vector<std::string> assumed;
};

Json inference_json(const Serving& serving);
std::string inference_text(const Serving& serving);
std::string inference_csv(const Serving& serving);
std::string inference_html(const Serving& serving);

}  // namespace caravan::serving
