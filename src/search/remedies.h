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

enum class Batch { Fixed, Default };

/// The problem's job on the fewest GPUs that fit: part of a node, or else whole nodes. If no size fits, it is the
/// largest that has a legal layout. Refuses, as bad input, choices that are legal at no size.
layout::Job smallest_job(estimate::Problem problem, const layout::LayoutChoices& fixed, Batch batch);

}  // namespace caravan::search
