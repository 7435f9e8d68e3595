#pragma once

#include "runtime/nn/model_args.h"
#include "runtime/nn/parameters.h"

// What an expert's tensors are called, and where checkpoints and PEFT's adapters have them.
namespace caravan::nn {

/// Each has one entry for each of a rank's slots. The gate's part of an entry lies before the up projection's.
enum class Stack { GateUp, Down, GateUpBias, DownBias, GateUpLoraA, GateUpLoraB, DownLoraA, DownLoraB };

/// One layer's experts.
struct ExpertPieces {
  /// Of the layer's names, with the last dot.
  std::string prefix;
  model::TensorNames names;
  model::Moe block;
  std::int64_t hidden = 0;
  Share slice;
  /// Of the experts' adapters; 0 for none.
  std::int64_t lora_rank = 0;

  std::vector<Stack> stacks() const;
  /// What makes up one expert's entry.
  std::vector<Piece> of(Stack stack, int expert) const;
};

}  // namespace caravan::nn
