#pragma once

#include "estimate/plan.h"
#include "estimate/problem.h"
#include "estimate/recompute.h"

// What each setting of the software comes to under a layout. The prediction and the launch both ask here, so neither
// can assume what the other lacks.
namespace caravan::estimate {

/// Of the layout, these use only the degrees.
framework::Dispatch dispatch_of(const Problem& problem, const layout::Layout& layout);
bool overlaps_tensor(const Problem& problem, const layout::Layout& layout);

framework::Fp8Recipe fp8_recipe_of(const Problem& problem);
framework::ContextComm context_comm_of(const Problem& problem);
bool compiles(const Problem& problem);
bool groups_gemms(const Problem& problem);
bool fuses_loss(const Problem& problem);

/// Whether the all-to-all of one micro-batch runs beside the compute of another, outside a schedule that pairs passes.
bool overlaps_experts(const Problem& problem, const layout::Layout& layout, RecomputeScope scope);
/// It does not depend on the schedule.
bool uses_cuda_graphs(const Problem& problem, const layout::Layout& layout);

RecomputeScope recompute_scope_of(const Problem& problem, const Plan& plan);

/// The software with a value for each setting that has something to act on in this plan. It predicts the same.
framework::Software settled(const Problem& problem, const Plan& plan);
/// The software with every setting that has nothing to act on under this layout at its default.
framework::Software without_idle_settings(const Problem& problem, const layout::Layout& layout);

}  // namespace caravan::estimate
