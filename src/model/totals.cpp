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

}  // namespace

ParameterCount count_parameters(const Model& model) {
  constexpr std::int64_t kMaxParameters = 1'000'000'000'000'000;
  ParameterCount count;
  for_each_operation(model, [&](const Operation& operation) {
    const auto* matmul = std::get_if<Matmul>(&operation.work);
    if (matmul != nullptr && matmul->tied) return;
    const std::int64_t each = parameters(operation);
    count.total += each * std::max<std::int64_t>(operation.experts, 1);
    count.active += each * operation.top_k;
    count.routed += each * operation.experts;
    if (count.total > kMaxParameters) throw InputError("{} has more than 1e15 parameters, the limit", model.name);
  });
  return count;
}

Flops training_flops_per_token(const Model& model, std::int64_t seq, Masking masking) {
  Flops forward;
  for_each_operation(model, [&](const Operation& operation) { forward += forward_flops(operation, seq, masking); });
  return 3 * forward;
}

Bytes kv_cache_per_token(const Model& model) {
  std::int64_t values = 0;
  for_each_operation(model, [&](const Operation& operation) {
    if (const auto* attend = std::get_if<Attend>(&operation.work)) values += attend->cached;
  });
  return Bytes(2 * static_cast<double>(values));
}

}  // namespace caravan::model
