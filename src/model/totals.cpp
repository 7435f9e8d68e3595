#include "model/totals.h"

#include <algorithm>

#include "base/error.h"

namespace caravan::model {
namespace {

template <typename Visit>
void for_each_operation(const Model& model, Visit visit) {
  std::ranges::for_each(embedding_operations(model), visit);
  for (const Layer& layer : model.layers) std::ranges::for_each(layer_operations(model, layer), visit);
  std::ranges::for_each(head_operations(model), visit);
}

void add(ParameterCount& count, const Operation& operation, const Model& model) {
  constexpr std::int64_t kMaxParameters = 1'000'000'000'000'000;
  const auto* matmul = std::get_if<Matmul>(&operation.work);
  if (matmul != nullptr && matmul->tied) return;
  const std::int64_t each = parameters(operation);
  count.total += each * std::max<std::int64_t>(operation.experts, 1);
  const auto* table = std::get_if<Lookup>(&operation.work);
  count.active += table != nullptr && table->hashes > 0 ? table->hashes * table->width : each * operation.top_k;
  count.routed += each * operation.experts;
  if (count.total > kMaxParameters) throw InputError("{} has more than 1e15 parameters, the limit", model.name);
}

}  // namespace

ParameterCount count_parameters(const Model& model) {
  ParameterCount count;
  for_each_operation(model, [&](const Operation& operation) { add(count, operation, model); });
  return count;
}

ParameterCount count_mtp_parameters(const Model& model) {
  ParameterCount count;
  for (const Operation& operation : mtp_operations(model)) add(count, operation, model);
  return count;
}

Flops training_flops_per_token(const Model& model, std::int64_t seq, Masking masking) {
  Flops forward;
  for_each_operation(model, [&](const Operation& operation) { forward += forward_flops(operation, seq, masking); });
  return 3 * forward;
}

Bytes kv_cache_per_token(const Model& model) {
  double values = 0;
  for_each_operation(model, [&](const Operation& operation) {
    const auto* core = std::get_if<CoreAttention>(&operation.work);
    if (core == nullptr) return;
    values += static_cast<double>(core->cached);
    if (core->stride > 0) values += static_cast<double>(core->cached_per_summary) / static_cast<double>(core->stride);
  });
  return Bytes(2 * values);
}

}  // namespace caravan::model
