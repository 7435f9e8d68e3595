#pragma once

#include <string>
#include <vector>

#include "cluster/accelerator.h"
#include "layout/layout.h"

namespace caravan::layout {

/// What a training framework can run, and what it spends on it. Each is a file in presets/frameworks/.
struct Framework {
  std::string name;
  /// The first that the accelerator has is the default.
  std::vector<cluster::Precision> precisions;
  std::vector<int> zero_stages;
  std::vector<Recompute> recompute;

  /// Gradients are reduced while the last backward pass runs.
  bool overlaps_gradients = false;
  /// The experts read tokens where they lie, add their results in place, and recompute their activation.
  bool fused_experts = false;
  /// Logits exist for this many tokens at a time; 0 for the whole micro-batch.
  int loss_chunk = 0;
  /// Memory that the allocator holds beyond what is in use, as a share of the activations.
  double allocator_slack = 0;
};

Framework load_framework(const std::string& name);

/// All that the planner knows of the software.
struct Software {
  Framework framework;
  cluster::Precision precision = cluster::Precision::Bf16;
};

/// Refuses a precision that the framework or the accelerator lacks; without one, takes the first that both have.
cluster::Precision choose_precision(const Framework& framework, const cluster::Accelerator& accelerator,
                                    std::optional<cluster::Precision> wanted);

}  // namespace caravan::layout
