#pragma once

#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "model/config.h"

namespace caravan::estimate {

inline Problem problem(const std::string& model, layout::Job job, const std::string& cluster = "dgx-h100",
                       const std::string& framework = "generic") {
  return {model::load_model(model), cluster::load_cluster(cluster), job, {framework::load_framework(framework)}};
}

inline Plan plan_for(const Problem& problem, const layout::Layout& layout) {
  return Estimator(problem).estimate(layout);
}

}  // namespace caravan::estimate
