#pragma once

#include <cstdint>

#include "base/units.h"
#include "model/operations.h"

namespace caravan::model {

struct ParameterCount {
  /// As transformers counts the text model: a tied weight counts once.
  std::int64_t total = 0;
  /// All but the experts that a token is not routed to, and the rows of n-gram tables that it does not read.
  std::int64_t active = 0;
  /// In routed experts.
  std::int64_t routed = 0;
};

ParameterCount count_parameters(const Model& model);
/// Of the multi-token-prediction modules, which `count_parameters` leaves out.
ParameterCount count_mtp_parameters(const Model& model);

/// Forward and backward, without recomputation.
Flops training_flops_per_token(const Model& model, std::int64_t seq, Masking masking = Masking::Causal);

/// In 16 bits, before any window has filled. The state of a recurrent layer does not grow, and does not count.
Bytes kv_cache_per_token(const Model& model);

}  // namespace caravan::model
