#pragma once

#include "model/families/common.h"

// The keys that Qwen's generations share.
namespace caravan::model::families {

Moe with_gated_shared_expert(Moe moe, const Field& config, std::int64_t default_width);

/// Ends each layer with the experts, or with an MLP where the config asks for one.
void add_feed_forward(Model& model, const Field& config, const Moe& moe, std::int64_t default_mlp_width);

DeltaNet delta_net(const Field& config);

}  // namespace caravan::model::families
