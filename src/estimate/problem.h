#pragma once

#include "cluster/cluster.h"
#include "framework/software.h"
#include "layout/layout.h"
#include "model/model.h"

namespace caravan::estimate {

/// Everything that a prediction depends on but the layout.
struct Problem {
  model::Model model;
  cluster::Cluster cluster;
  layout::Job job;
  framework::Software software;
};

}  // namespace caravan::estimate
