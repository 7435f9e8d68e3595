#pragma once

#include <array>
#include <string_view>

#include "runtime/kernels/gpu/arguments.h"

// Numbers the kernels, and the variants in which each is compiled.
namespace caravan::kernels::gpu {

#define CARAVAN_ENUMERATOR(name) name,
enum class Kernel { CARAVAN_GPU_KERNELS(CARAVAN_ENUMERATOR) };
#undef CARAVAN_ENUMERATOR

#define CARAVAN_NAME(name) #name,
inline constexpr std::array kKernelNames{CARAVAN_GPU_KERNELS(CARAVAN_NAME)};
#undef CARAVAN_NAME

#define CARAVAN_KERNEL_OF(name) \
  constexpr Kernel kernel_of(const name& /*arguments*/) { return Kernel::name; }
CARAVAN_GPU_KERNELS(CARAVAN_KERNEL_OF)
#undef CARAVAN_KERNEL_OF

struct Variant {
  bool bf16 = false;
  /// Threads move `kWide` values at a time, and not one.
  bool wide = false;

  constexpr int index() const { return (bf16 ? 2 : 0) + (wide ? 1 : 0); }
};
inline constexpr std::array<Variant, 4> kVariants{{{false, false}, {false, true}, {true, false}, {true, true}}};

}  // namespace caravan::kernels::gpu
