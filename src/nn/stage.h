#pragma once

#include "layout/layout.h"
#include "layout/split.h"
#include "nn/layers.h"

namespace caravan::nn {

/// Some consecutive layers as one segment, with the embedding if they start the model and the loss if they end it.
Segment build_stage(Context context, layout::LayerRange layers, layout::Recompute recompute);

/// Declares every parameter of the model, as if one rank held it all.
void declare_whole_model(const model::Model& model, const Settings& settings, Parameters& parameters);

}  // namespace caravan::nn
