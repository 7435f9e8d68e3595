#pragma once

#include "runtime/kernels/attention.h"

namespace caravan::kernels::gpu {

/// With the fastest of the libraries' kernels that takes these inputs. None of them needs a mask.
Attended attend(const Qkv& inputs, const AttentionOptions& options, double scale);

}  // namespace caravan::kernels::gpu
