#pragma once

#include "runtime/train/gpu/nccl.h"

namespace caravan::emulated {

/// An NCCL between the threads or processes of one machine that is stricter than the real one. A group blocks its
/// thread until its peers have taken part, so any order of launches that could deadlock does. It refuses empty
/// messages, unequal sizes and two ranks on one GPU. A stream's handle is its number.
train::gpu::Nccl& nccl();

}  // namespace caravan::emulated
