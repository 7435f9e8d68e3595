#pragma once

#include "runtime/kernels/gpu/catalog.h"

namespace caravan::emulated {

/// Runs a kernel of Caravan's on the host, with a fiber for each thread. The pointers in `arguments` are the host's.
/// Returns what its threads did that a GPU does not allow, or null.
const char* run_kernel(kernels::gpu::Kernel kernel, kernels::gpu::Variant variant, long long blocks_x,
                       long long blocks_y, const void* arguments);

}  // namespace caravan::emulated
