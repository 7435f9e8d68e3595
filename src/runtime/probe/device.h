#pragma once

#include "cluster/cluster.h"
#include "runtime/train/backend.h"

namespace caravan::probe {

/// Times the fused kernels in fp32 or bf16 on the backend's device, and its collectives. `known` has the name and a
/// rank's memory, and what a data sheet says: a peak there stays, unless the GEMMs exceed it. Every rank calls it, and
/// gets the same answer.
cluster::Cluster probe_device(train::Backend& backend, cluster::Accelerator known, cluster::Precision precision);

}  // namespace caravan::probe
