#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/units.h"
#include "model/config.h"

// How a served model's weights and cached values are stored.
namespace caravan::serving {

enum class NumberFormat { Bf16, Fp16, Fp8, Int8, Fp4, Int4 };
constexpr auto names(NumberFormat /*tag*/) {
  return std::to_array<std::string_view>({"bf16", "fp16", "fp8", "int8", "fp4", "int4"});
}

/// Embeddings, routers and norms stay in 16 bits.
struct Formats {
  /// Of the layers' matrices, but for those of `experts`.
  NumberFormat weights = NumberFormat::Bf16;
  /// Of the routed ones; in a dense model, of the feed-forward blocks.
  NumberFormat experts = weights;
  NumberFormat cache = NumberFormat::Bf16;
  /// Its fp4 is MXFP4, and not NVFP4.
  bool is_mxfp4 = false;

  /// With its share of the scales.
  Bytes size_of(NumberFormat format) const;
};

/// What the user names, and otherwise what the config says. Four bits that only the user names are, in an MoE, for the
/// routed experts alone, as in the checkpoints that are published.
Formats choose_formats(const model::Config& config, const model::Model& model, std::optional<NumberFormat> weights = {},
                       std::optional<NumberFormat> cache = {});

}  // namespace caravan::serving
