#pragma once

#include <torch/csrc/api/include/torch/version.h>

// The trainer builds with PyTorch 2.7 or later, and runs on a GPU with 2.10 or later.
#define CARAVAN_TORCH_MINOR ((TORCH_VERSION_MAJOR - 2) * 100 + TORCH_VERSION_MINOR)
// Before this, addmm's result may be in fp32, but what it adds to must have the operands' type.
#define CARAVAN_ADDMM_TO_FP32_SINCE 11
