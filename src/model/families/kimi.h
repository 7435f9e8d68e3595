#pragma once

#include "model/families/common.h"

namespace caravan::model::families {

/// Kimi Delta Attention (KDA), from `linear_attn_config` or else from transformers' own keys.
DeltaNet kimi_delta_attention(const Field& config, std::int64_t default_heads);

}  // namespace caravan::model::families
