#pragma once

#include "launch/architecture.h"
#include "launch/megatron/flags.h"

namespace caravan::launch::megatron {

/// Refuses a model that they cannot describe.
Flags model_arguments(const Export& planned, const Architecture& architecture);

/// Says where the model that they build departs from the config.
void add_model_notes(const Architecture& architecture, std::vector<std::string>& notes);

/// Otherwise sparse attention runs in TileLang's kernels.
inline bool has_cudnn_indexer(const cluster::Accelerator& device) {
  return device.is_hopper() || device.is_blackwell();
}

}  // namespace caravan::launch::megatron
