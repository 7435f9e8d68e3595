#pragma once

#include <optional>

#include "estimate/problem.h"

namespace caravan::launch::megatron {

/// What Megatron Core 0.21 or Transformer Engine would stop at, or would run otherwise than it is priced.
std::optional<estimate::Refusal> rule(const estimate::Problem& problem, const layout::Layout& layout);

/// ZeRO's stages above the distributed optimizer's.
inline bool uses_fsdp(const layout::Layout& layout) { return layout.zero >= 2; }

/// The one of its four dispatchers that moves tokens as they are priced.
framework::Dispatch dispatcher(const estimate::Problem& problem, const layout::Layout& layout);

}  // namespace caravan::launch::megatron
