#pragma once

#include "cluster/cluster.h"
#include "layout/layout.h"
#include "layout/software.h"
#include "model/model.h"

namespace caravan::estimate {

/// Everything that a prediction depends on but the layout.
struct Problem {
  model::Model model;
  cluster::Cluster cluster;
  layout::Job job;
  layout::Software software;
};

}  // namespace caravan::estimate
