#pragma once

#include "model/families/common.h"
#include "model/numerics.h"

// The keys that other families took from DeepSeek's.
namespace caravan::model::families {

/// The layers that reuse an earlier layer's choice of keys.
std::vector<bool> layers_without_indexer(const Field& config, const Model& model);

/// DeepSeek-V4's attention without summaries.
CompressedAttention windowed_compressed_attention(const Field& config);

/// DeepSeek-V3's router, with the family's defaults for its scale and its groups.
void read_biased_router(const Field& config, const Model& model, double scale, ExpertGroups groups, Numerics& numerics);

}  // namespace caravan::model::families
