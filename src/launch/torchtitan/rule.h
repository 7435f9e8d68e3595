#pragma once

#include "estimate/problem.h"

namespace caravan::launch::torchtitan {

/// What torchtitan would stop at, or would run otherwise than it was priced.
std::optional<estimate::Refusal> rule(const estimate::Problem& problem, const layout::Layout& layout);

}  // namespace caravan::launch::torchtitan
