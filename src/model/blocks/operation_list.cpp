#include "model/blocks/operation_list.h"

namespace caravan::model::blocks {

Matmul& OperationList::linear(std::string_view name, std::int64_t in, std::vector<Projection> parts, Split split,
                              bool bias) {
  Matmul matmul{.in = in, .bias = bias, .split = split, .projections = std::move(parts)};
  for (const Projection& part : matmul.projections) matmul.out += part.out;
  add(name, std::move(matmul));
  return std::get<Matmul>(list_.back().work);
}

void OperationList::norm(std::string_view name, std::int64_t width, std::int64_t parameters, bool split) {
  add(name, MemoryBound{Kind::Norm, width, width, width, parameters, split});
}

void OperationList::hidden_norm(std::string_view name) {
  norm(name, hidden(), model_.norm_bias ? 2 * hidden() : hidden());
}

void OperationList::gate(std::string_view name, std::int64_t width, bool split) {
  add(name, MemoryBound{Kind::Activation, 2 * width, width, 2 * width, 0, split});
}

void OperationList::weights(std::string_view name, std::int64_t parameters) {
  add(name, MemoryBound{.kind = Kind::Activation, .parameters = parameters});
}

void OperationList::route_from(std::size_t first, const Moe& moe) {
  for (std::size_t i = first; i < list_.size(); ++i) {
    list_[i].experts = moe.experts;
    list_[i].top_k = moe.top_k;
  }
}

}  // namespace caravan::model::blocks
