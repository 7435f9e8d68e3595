#pragma once

#include "runtime/train/gpu/device.h"

namespace caravan {

inline const train::gpu::Device& gpu_under_test() {
  static const train::gpu::Device device(train::gpu::load_driver(), 0);
  return device;
}

}  // namespace caravan
