#include "estimate/inventory.h"

#include <algorithm>

#include "model/totals.h"

namespace caravan::estimate {
namespace {

Flops forward_flops(const model::Operations& operations, int seq) {
  Flops sum;
  for (const model::Operation& operation : operations)
    sum += model::forward_flops(operation, seq, model::Masking::Causal);
  return sum;
}

/// Frozen weights need no gradient, which saves one of a GEMM's three passes.
Flops saved_by_freezing(const model::Operations& operations) {
  Flops sum;
  for (const model::Operation& operation : operations) {
    if (std::holds_alternative<model::Matmul>(operation.work)) sum += forward_flops({operation}, 1);
  }
  return sum;
}

}  // namespace

Inventory::Inventory(const Problem& problem)
    : embedding(model::embedding_operations(problem.model)),
      head(model::head_operations(problem.model)),
      mtp_layers(model::mtp_operations(problem.model)),
      flops_per_token(model::training_flops_per_token(problem.model, problem.job.seq)) {
  std::vector<model::Layer> seen;
  for (const model::Layer& layer : problem.model.layers) {
    kind_of_layer.push_back(std::ranges::find(seen, layer) - seen.begin());
    if (kind_of_layer.back() < seen.size()) continue;
    seen.push_back(layer);
    kinds.push_back(model::layer_operations(problem.model, layer));
  }
  before_.assign(kinds.size(), {0});
  for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
    for (const std::size_t each : kind_of_layer) before_[kind].push_back(before_[kind].back() + (each == kind ? 1 : 0));
  }
  if (problem.software.method == framework::Method::Full) return;
  flops_per_token -= saved_by_freezing(head);
  for (std::size_t kind = 0; kind < kinds.size(); ++kind)
    flops_per_token -= before_[kind].back() * saved_by_freezing(kinds[kind]);
}

std::vector<int> split_of(const Problem& problem, const Inventory& inventory, const layout::Layout& layout) {
  if (!layout.layers_per_chunk.empty()) return layout.layers_per_chunk;
  const int chunks = layout.chunks();
  const model::Model& model = problem.model;
  if (!problem.software.framework.design.splits_by_flops) {
    return layout::split_evenly(model.layer_count(), chunks, static_cast<int>(model.mtp_layers.size()));
  }
  // Such frameworks count the weights alone, which is the work on a sequence of one token.
  std::vector<double> work;
  for (const std::size_t kind : inventory.kind_of_layer)
    work.push_back(forward_flops(inventory.kinds[kind], 1).value());
  return layout::split_by_work(
      work, (forward_flops(inventory.head, 1) + forward_flops(inventory.mtp_layers, 1)).value(), chunks);
}

}  // namespace caravan::estimate
