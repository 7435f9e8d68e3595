#pragma once

#include <array>
#include <string_view>

// Choices that Caravan's own trainer obeys, here so that `train` can list them without the runtime.
namespace caravan::framework {

/// runtime/kernels/path.h says what each is.
enum class KernelPath { Tuned, Plain, Fused };
constexpr auto names(KernelPath /*tag*/) { return std::to_array<std::string_view>({"tuned", "plain", "fused"}); }

enum class LrSchedule { Constant, Cosine, WarmupStableDecay };
constexpr auto names(LrSchedule /*tag*/) { return std::to_array<std::string_view>({"constant", "cosine", "wsd"}); }

}  // namespace caravan::framework
