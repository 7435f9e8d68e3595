#pragma once

#include "layout/layout.h"
#include "layout/split.h"
#include "runtime/nn/layers.h"

namespace caravan::nn {

/// Consecutive layers, if any, and the ends of the model that go with them.
struct Stretch {
  bool embeds = false;
  layout::LayerRange layers;
  bool has_head = false;
};

/// Selective recomputation takes each layer's feed-forward block; full takes the first `recomputed` layers whole.
Chunk build_chunk(Context context, Stretch stretch, layout::Recompute recompute, int recomputed);

/// Declares every parameter of the model, as if one rank held it all.
void declare_whole_model(const model::Model& model, const ModelArgs& model_args, Parameters& parameters);

}  // namespace caravan::nn
