#pragma once

#include "runtime/nn/layers.h"

namespace caravan::nn {

/// What lies around the layer of a multi-token-prediction module (arXiv 2412.19437, section 2.2).
struct Prediction {
  /// `layer` counts on from the model's own.
  Prediction(const Context& context, int layer);

  /// Makes the hidden states from the embeddings in the rows, and what lies aside.
  Segment merge;
  Segment final_norm;
};

/// Before a loss: leaves its normalised input aside, for the module that follows.
Segment keep_for_prediction();

}  // namespace caravan::nn
