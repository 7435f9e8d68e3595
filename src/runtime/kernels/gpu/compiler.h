#pragma once

#include <string>
#include <vector>

#include "runtime/kernels/gpu/catalog.h"

namespace caravan::kernels::gpu {

/// One variant of all kernels, as a GPU's driver loads it.
struct Binary {
  std::string image;
  /// By kernel.
  std::vector<std::string> symbols;
  /// From NVRTC it has each kernel's registers, stack and spills.
  std::string log;
};

/// With the NVRTC or HIPRTC that PyTorch brings, so no toolkit is needed, nor a GPU. `sm` is a compute capability such
/// as 90; HIPRTC compiles for the calling thread's GPU instead.
Binary compile(Variant variant, int sm);

/// The same, kept in the user's cache so that only the first run waits for it. `gpu` is the GPU's name. It has no log.
Binary compile_once(Variant variant, int sm, const std::string& gpu);

}  // namespace caravan::kernels::gpu
