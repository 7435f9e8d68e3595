#pragma once

#include "estimate/problem.h"

namespace caravan::search {

enum class Batch { Fixed, RoundedUpToGpus };

/// The problem's job on the fewest GPUs that fit: part of a node, or else whole nodes. If no size fits, it is the
/// largest that has a legal layout. Refuses, as bad input, choices that are legal at no size.
layout::Job smallest_job(estimate::Problem problem, const layout::LayoutChoices& fixed, Batch batch);

}  // namespace caravan::search
