#pragma once

#include <string>
#include <vector>

#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::search {

/// A change that makes a job fit, proved by a plan that does.
struct Remedy {
  /// "more GPUs"
  std::string change;
  layout::Job job;
  estimate::Plan plan;
};

/// For a job that does not fit as asked: another layout, or else more GPUs and shorter sequences.
std::vector<Remedy> find_remedies(const estimate::Problem& problem);

}  // namespace caravan::search
