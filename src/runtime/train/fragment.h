#pragma once

#include <array>
#include <string_view>

#include "runtime/nn/parameters.h"

namespace caravan::train {

/// A weight, or one of AdamW's moments for it. Muon's momentum is the mean.
enum class StateKind { Weights, Mean, Variance };
constexpr auto names(StateKind /*tag*/) { return std::to_array<std::string_view>({"weights", "mean", "variance"}); }

/// A stretch of the flat values of a piece. It says where it lies in the whole model, so any layout can use it.
struct Fragment {
  StateKind kind{};
  nn::Piece piece;
  std::int64_t first = 0;
  at::Tensor values;
};

}  // namespace caravan::train
