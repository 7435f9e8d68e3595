#include "runtime/nn/expert_bank.h"

namespace caravan::nn {

void GatedPieces::add(const std::string& prefix, const model::GatedNames& names, std::int64_t hidden,
                      std::int64_t width, Share share) {
  const auto named = [&](std::string_view name) { return fmt::format("{}.{}.weight", prefix, name); };
  gate_up.push_back({named(names[0]), {width, hidden}, Init::Normal, share});
  gate_up.push_back({named(names[1]), {width, hidden}, Init::Normal, share});
  down.push_back({named(names[2]), {hidden, width}, Init::Normal, share, 1});
}

std::array<Parameter*, 2> GatedPieces::declare(Parameters& parameters, Sharing sharing, int redundant) const {
  const std::int64_t slots = std::ssize(down) + redundant;
  const Shape matrix = down.front().held_shape();
  return {&parameters.declare({slots, 2 * matrix[1], matrix[0]}, gate_up, sharing),
          &parameters.declare({slots, matrix[0], matrix[1]}, down, sharing)};
}

ExpertBank::ExpertBank(const Context& context, int layer, const model::Moe& block)
    : layer_(layer),
      member_(context.expert.index),
      slice_(context.expert_tensor),
      hidden_(context.model.hidden),
      width_(block.width),
      names_(context.model_args.tensors),
      device_(context.device),
      placement_(placement::Placement::in_order(static_cast<int>(block.experts), context.expert.of,
                                                context.redundant_experts)),
      slot_table_(placement_, member_, slice_.of, device_),
      stacks_(owned_pieces().declare(context.parameters, Sharing::Expert, context.redundant_experts)) {
  if (!context.model_args.router_bias) return;
  const std::string name = in_layer(layer, fmt::format("{}.gate.e_score_correction_bias", names_.moe_block));
  bias_ = &context.parameters.declare({.name = name, .shape = {block.experts}, .init = Init::Zeros, .required = false},
                                      Sharing::Untrained);
}

GatedPieces ExpertBank::owned_pieces() const {
  const std::int64_t matrix = hidden_ * width_;
  const std::string stack = in_layer(layer_, "mlp.experts");
  const Shape gate_up{placement_.experts(), 2 * width_, hidden_};
  GatedPieces pieces;
  for (int slot = 0; slot < placement_.owned_per_member(); ++slot) {
    const int expert = placement_.experts_of(member_)[slot].value();
    pieces.add(in_layer(layer_, fmt::format("{}.experts.{}", names_.moe_block, expert)), names_.expert, hidden_, width_,
               slice_);
    pieces.gate_up.end()[-2].stacked = {stack + ".gate_up_proj", gate_up, 2 * matrix * expert};
    pieces.gate_up.back().stacked = {stack + ".gate_up_proj", gate_up, 2 * matrix * expert + matrix};
    pieces.down.back().stacked = {stack + ".down_proj", {placement_.experts(), hidden_, width_}, matrix * expert};
  }
  return pieces;
}

void ExpertBank::place(placement::Placement placement) {
  placement_ = std::move(placement);
  slot_table_ = {placement_, member_, slice_.of, device_};
  GatedPieces pieces = owned_pieces();
  stacks_[0]->pieces = std::move(pieces.gate_up);
  stacks_[1]->pieces = std::move(pieces.down);
}

}  // namespace caravan::nn
