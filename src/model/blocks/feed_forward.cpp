#include "model/blocks/operation_list.h"

namespace caravan::model::blocks {
namespace {

void feed_forward(OperationList& list, std::int64_t outer, const Mlp& mlp) {
  std::vector<Projection> parts{{"up_proj", mlp.width}};
  if (mlp.gated) parts.insert(parts.begin(), {"gate_proj", mlp.width});
  const std::int64_t up = list.linear("up", outer, std::move(parts), Split::Output, mlp.bias).out;
  list.add("activation", MemoryBound{Kind::Activation, up, mlp.width, up, 0, true});
  list.linear("down", mlp.width, {{"down_proj", outer}}, Split::Input, mlp.bias);
}

void shared_experts(OperationList& list, const Moe& block) {
  const std::int64_t hidden = list.hidden();
  if (block.shared_width > 0) feed_forward(list, hidden, {block.shared_width, block.shared_bias, block.gated});
  // transformers builds shared experts of no width too, and their last bias remains.
  if (block.shared_width == 0 && block.shared_bias) list.weights("shared bias", hidden);
  if (block.shared_gate) {
    list.add("shared gate", Matmul{.in = hidden, .out = 1, .shares_input = true});
    list.add("shared scale", MemoryBound{Kind::Activation, hidden, hidden, hidden});
  }
}

void routed_experts(OperationList& list, const Moe& block) {
  const std::int64_t width = block.latent > 0 ? block.latent : list.hidden();
  const std::size_t first = list.size();
  list.add("gather", MemoryBound{Kind::Permute, width, width});
  list.add("dispatch", Exchange{width, block.groups});
  feed_forward(list, width, {block.width, block.bias, block.gated});
  list.add("combine", Exchange{width, block.groups});
  list.add("scatter", MemoryBound{Kind::Permute, width, width});
  list.route_from(first, block);
}

}  // namespace

void append(OperationList& list, const Mlp& block) { feed_forward(list, list.hidden(), block); }

void append(OperationList& list, const Moe& block) {
  const std::int64_t hidden = list.hidden();
  // The shared experts come first because they gather their input under tensor parallelism, and the router does not.
  shared_experts(list, block);
  if (block.branch_norms) {
    for (const char* name : {"shared norm", "router norm", "expert norm"}) list.hidden_norm(name);
    list.weights("expert scales", block.experts);
  }
  const bool saved = block.shared_width > 0 && !block.branch_norms;
  list.add("router", Matmul{.in = hidden, .out = block.experts, .bias = block.bias, .shares_input = saved});
  list.add("route", MemoryBound{Kind::Route, block.experts, block.experts, block.experts});
  if (block.latent > 0) {
    list.linear("latent in", hidden, {{"fc1_latent_proj", block.latent}}, Split::None, block.shared_bias).shares_input =
        true;
  }
  routed_experts(list, block);
  if (block.latent_norm) list.norm("latent norm", block.latent, block.latent);
  if (block.latent > 0)
    list.linear("latent out", block.latent, {{"fc2_latent_proj", hidden}}, Split::None, block.shared_bias);
  if (block.branch_norms) list.hidden_norm("expert out norm");
}

void append(OperationList& list, const LayerInput& block) {
  list.linear("input gate", list.hidden(), {{"per_layer_input_gate", block.width}}, Split::None);
  list.gate("input activation", block.width, false);
  list.linear("input out", block.width, {{"per_layer_projection", list.hidden()}}, Split::None);
}

void append(OperationList& list, const NgramEmbedding& block) {
  const std::int64_t hidden = list.hidden();
  const std::int64_t all = list.residual_width();
  const std::int64_t row = block.hashes * block.width;
  list.add("n-gram table", Lookup{.entries = block.entries, .width = block.width, .hashes = block.hashes});
  list.linear("n-gram kv", row, {{"key_proj", all}, {"value_proj", hidden}}, Split::None);
  list.norm("n-gram norms", 2 * all, 2 * all);
  if (block.kernel > 0) {
    list.norm("n-gram output norm", all, all);
    list.add("n-gram convolution", MemoryBound{Kind::Convolution, all, all, all, all * block.kernel});
  }
  // Each stream takes the value through a gate, which is the product of that stream and its key.
  list.add("n-gram gate", MemoryBound{Kind::Residual, 3 * all + hidden, all, hidden});
}

}  // namespace caravan::model::blocks
