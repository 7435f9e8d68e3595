#pragma once

#include "base/units.h"

// The state of LibTorch on the CPU, for the whole process.
namespace caravan::kernels {

/// Sets the threads of the calling rank, flushes denormal numbers to zero, and makes tensors reuse freed buffers.
/// The system's allocator would hand each large one back to the kernel, and fault its pages in again every step.
void prepare_cpu(int threads);

/// Keeps the calling thread's kernels on that one thread, whatever the others use.
void compute_alone();

/// Frees the buffers that have been idle since the last few calls. Call it once a step.
void release_idle_buffers();
void release_all_idle_buffers();

/// All that the buffer pool has ever asked the system for.
Bytes buffer_bytes_requested();

}  // namespace caravan::kernels
