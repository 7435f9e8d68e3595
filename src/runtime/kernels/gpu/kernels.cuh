#pragma once

// Caravan's GPU kernels: the one source that NVRTC or HIPRTC compiles for a GPU, and the tests for their emulated one.
#include "runtime/kernels/gpu/adamw.cuh"
#include "runtime/kernels/gpu/convolution.cuh"
#include "runtime/kernels/gpu/dispatch.cuh"
#include "runtime/kernels/gpu/loss.cuh"
#include "runtime/kernels/gpu/norm.cuh"
#include "runtime/kernels/gpu/permutation.cuh"
#include "runtime/kernels/gpu/rope.cuh"
#include "runtime/kernels/gpu/router.cuh"
#include "runtime/kernels/gpu/swiglu.cuh"

namespace caravan::kernels::gpu {

/// T is the type of the rows, and V how many of their values a thread moves at a time.
template <typename Arguments, typename T, int V>
__global__ void __launch_bounds__(kThreads) kernel(const Arguments arguments) {
  run<T, V>(arguments);
}

}  // namespace caravan::kernels::gpu
