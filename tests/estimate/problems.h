#pragma once

#include "cluster/cluster_file.h"
#include "estimate/problem.h"
#include "model/config.h"

namespace caravan::estimate {

inline Problem problem(const std::string& model, layout::Job job, const std::string& cluster = "dgx-h100",
                       const std::string& framework = "generic") {
  return {model::load_model(model), cluster::load_cluster(cluster), job, {layout::load_framework(framework)}};
}

}  // namespace caravan::estimate
