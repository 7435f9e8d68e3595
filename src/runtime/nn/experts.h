#pragma once

#include "runtime/nn/expert_bank.h"

namespace caravan::nn {

/// The rows pass through the experts of their routes. Without routes in the flow, every row goes to the one network
/// that there is.
Segment experts(const Context& context, const Stacks& stacks);

}  // namespace caravan::nn
