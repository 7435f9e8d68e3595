#include "runtime/nn/expert_bank.h"

namespace caravan::nn {
namespace {

std::int64_t lora_rank_of_experts(const ModelArgs& model_args) {
  return model_args.lora && model_args.lora->adapts_experts() ? model_args.lora->rank : 0;
}

}  // namespace

ExpertBank::ExpertBank(const Context& context, int layer, const model::Moe& block)
    : layer_(layer),
      member_(context.expert.index),
      pieces_{context.in_layer(layer, ""), context.model_args.tensors, block,
              context.model.hidden,        context.expert_tensor,      lora_rank_of_experts(context.model_args)},
      device_(context.device),
      placement_(placement::Placement::in_order(static_cast<int>(block.experts), context.expert.of,
                                                context.redundant_experts)),
      slot_table_(placement_, member_, pieces_.slice.of, device_) {
  for (const Stack stack : pieces_.stacks()) {
    const std::vector<Piece> entry = pieces_.of(stack, 0);
    Shape shape = entry.front().held_shape();
    shape.front() *= std::ssize(entry);
    shape.insert(shape.begin(), placement_.slots_per_member());
    stacks_[stack] = stack >= Stack::GateUpLoraA
                         ? &context.parameters.declare_adapter(shape, owned_pieces(stack), Sharing::Expert)
                         : &context.parameters.declare(shape, owned_pieces(stack), Sharing::Expert);
  }
  if (!context.model_args.router_bias) return;
  const model::TensorNames& names = pieces_.names;
  const auto named = [&](std::string_view moe_block) {
    return context.in_layer(layer, fmt::format("{}.{}", moe_block, names.router_bias));
  };
  bias_ = &context.parameters.declare({.name = named(names.moe_block),
                                       .shape = {block.experts},
                                       .init = Init::Zeros,
                                       .places = {{named(names.loaded_block), {block.experts}}},
                                       .required = false},
                                      Sharing::Untrained);
}

std::vector<Piece> ExpertBank::owned_pieces(Stack stack) const {
  std::vector<Piece> pieces;
  for (int slot = 0; slot < placement_.owned_per_member(); ++slot)
    std::ranges::move(pieces_.of(stack, placement_.experts_of(member_)[slot].value()), std::back_inserter(pieces));
  return pieces;
}

void ExpertBank::place(placement::Placement placement) {
  placement_ = std::move(placement);
  slot_table_ = {placement_, member_, pieces_.slice.of, device_};
  for (const auto& [stack, parameter] : stacks_) parameter->pieces = owned_pieces(stack);
}

}  // namespace caravan::nn
