#include "alltoall/dispatch.h"
#include "estimate/hop_pricer.h"
#include "estimate/operation_pricer.h"

namespace caravan::estimate {

using framework::Dispatch;

Seconds OperationPricer::all_to_all(const model::Exchange& work, const model::Operation& operation,
                                    bool deduplicated) const {
  if (layout_.ep == 1 && (layout_.etp == 1 || !design_.hop_plans)) return {};
  const Bytes rows = size(work.width, operation, true);
  const auto top_k = static_cast<int>(operation.top_k);
  if (design_.hop_plans) {
    return HopPricer(problem_.cluster, problem_.job.gpus, grid_.expert_slices())
        .dispatch({rows / top_k, static_cast<int>(operation.experts), top_k, layout_.etp}, deduplicated);
  }
  cluster::Routes routes{.kernel_efficiency = speed_.dispatch};
  if (deduplicated) {
    routes.copies = top_k;
    routes.groups = static_cast<int>(work.groups.count);
    routes.chosen_groups = static_cast<int>(work.groups.chosen);
  }
  // Such dispatchers send rows out in fp8 when the products take them so, and bring results back in 16 bits.
  const double narrowed = deduplicated && software_.precision == cluster::Precision::Fp8 ? 0.75 : 1;
  return fabric_.all_to_all(grid_.expert(), rows * narrowed, routes);
}

bool OperationPricer::deduplicates(const model::Exchange& work, const model::Operation& operation) const {
  // Padded rows have no common destination to share.
  if (software_.routing == framework::Routing::Capacity && !design_.hop_plans) return false;
  const Dispatch dispatch = software_.dispatch.value_or(design_.dispatch);
  if (dispatch == Dispatch::Auto) return all_to_all(work, operation, true) < all_to_all(work, operation, false);
  return dispatch == Dispatch::Dedup || (dispatch == Dispatch::AsRouted && work.groups.chosen < work.groups.count);
}

double OperationPricer::copied_share(std::int64_t width, const model::Operation& operation) const {
  if (!design_.hop_plans || !design_.fused_experts || !deduplicates({width}, operation)) return 1;
  const auto experts = static_cast<int>(operation.experts);
  const auto top_k = static_cast<int>(operation.top_k);
  return layout_.ep * alltoall::chance_of_any(static_cast<double>(experts) / layout_.ep, experts, top_k) / top_k;
}

bool deduplicates(const Problem& problem, const layout::Layout& layout) {
  for (const model::Layer& layer : problem.model.layers) {
    for (const model::Operation& operation : model::layer_operations(problem.model, layer)) {
      const auto* const work = std::get_if<model::Exchange>(&operation.work);
      if (work != nullptr) return OperationPricer(problem, layout).deduplicates(*work, operation);
    }
  }
  return false;
}

}  // namespace caravan::estimate
