#pragma once

#include "estimate/cost.h"
#include "estimate/operation_estimator.h"
#include "estimate/recompute.h"

namespace caravan::estimate {

/// The sum of a run of operations, with recomputation.
Cost estimate_operations(const Problem& problem, const OperationEstimator& estimator,
                         const model::Operations& operations, RecomputeScope scope);

/// Adds what happens around a layer as a whole: the all-to-all hiding behind another micro-batch, ZeRO's traffic,
/// offloading, and waiting for the host.
Cost in_context(Cost layer, const Problem& problem, const layout::Layout& layout, RecomputeScope scope);

/// Whether the step follows the schedule with paired passes.
bool runs_paired(const Problem& problem, const layout::Layout& layout);

/// The share of the all-to-all that hides behind another micro-batch, under this layout and at the most.
double expert_overlap(const Problem& problem, const layout::Layout& layout, RecomputeScope scope);
double best_expert_overlap(const Problem& problem);

/// Whether ZeRO gathers and reduces for every layer and micro-batch. With a pipeline it does so once a step.
inline bool shards_each_pass(const layout::Layout& layout) { return layout.zero >= 2 && layout.pp == 1; }

// What ZeRO has sharded can follow the optimizer to the host, a layer at a time.
inline bool offloads_gradients(const layout::Layout& layout, const framework::Software& software) {
  return software.framework.design.offloads_shards && shards_each_pass(layout) &&
         layout.offloads(layout::Offload::Optimizer);
}
inline bool offloads_weights(const layout::Layout& layout, const framework::Software& software) {
  return offloads_gradients(layout, software) &&
         (software.framework.design.fsdp2 || (layout.zero == 3 && layout.offload == layout::Offload::All));
}

/// In the precision that they are used and gathered in.
Bytes working_weights(const LocalParameters& local, const framework::Software& software);

}  // namespace caravan::estimate
