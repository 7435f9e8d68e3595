#include "launch/architecture.h"

#include <algorithm>
#include <utility>

#include "base/overloaded.h"

namespace caravan::launch {
namespace {

template <typename Block>
void keep(const Export& planned, std::optional<Block>& kept, const Block& block) {
  planned.refuse_model_if(kept && *kept != block, "layers of different sizes");
  kept = block;
}

void add_layer(const Export& planned, const model::Layer& layer, Architecture& found, std::int64_t& window) {
  found.sparse.push_back(0);
  found.windowed.push_back(0);
  const Overloaded add{
      [&](model::Attention block) {
        planned.refuse_model_if(block.chunk > 0, "chunked attention");
        planned.refuse_model_if(block.output_gate, "gated attention");
        planned.refuse_model_if(block.keys != model::KeySource::TwoProjections, "shared keys and values");
        planned.refuse_model_if(block.qk_norm && block.qk_weights != model::NormWeights::OneHead,
                                "a norm on queries and keys that spans all heads");
        planned.refuse_model_if(block.window > 0 && window > 0 && block.window != window, "windows of several sizes");
        found.windowed.back() = block.window > 0 ? 1 : 0;
        window = std::max(window, block.window);
        block.window = 0;
        keep(planned, found.attention, block);
      },
      [&](const model::LatentAttention& block) {
        planned.refuse_model_if(block.indexer.top_k > 0, "sparse attention with an indexer");
        planned.refuse_model_if(block.bias, "biases in latent attention");
        keep(planned, found.latent, block);
      },
      [&](const model::Mlp& block) { keep(planned, found.mlp, block); },
      [&](const model::Moe& block) {
        planned.refuse_model_if(block.latent > 0 || block.branch_norms,
                                "experts with projections or norms of their own");
        found.sparse.back() = 1;
        keep(planned, found.moe, block);
      },
      [&](const model::CompressedAttention&) { planned.refuse_model_if(true, "compressed attention"); },
      [&](const model::DeltaNet&) { planned.refuse_model_if(true, "linear attention (gated delta rule)"); },
      [&](const model::Mamba&) { planned.refuse_model_if(true, "Mamba layers"); },
      [&](const model::LayerInput&) { planned.refuse_model_if(true, "per-layer embeddings"); }};
  for (const model::Block& block : layer) std::visit(add, block);
}

void require_plain_numerics(const Export& planned, const Architecture& found) {
  const model::Numerics& numerics = found.numerics;
  const bool gated = found.mlp ? found.mlp->gated : found.moe.value().gated;
  planned.refuse_model_if(gated ? numerics.activation != "silu" : !numerics.activation.starts_with("gelu"),
                          "the activation " + quote(numerics.activation));
  const model::RopeScaling scaling = numerics.rope.scaling;
  planned.refuse_model_if(scaling == model::RopeScaling::Dynamic || scaling == model::RopeScaling::LongRope,
                          "RoPE scaling " + quote(name_of(scaling)));
  planned.refuse_model_if(numerics.rope.attention_factor.has_value(), "RoPE's attention_factor");
  planned.refuse_model_if(numerics.rope.factor < 1, "a RoPE scaling factor below 1");
  planned.refuse_model_if(numerics.clip_qkv.has_value(), "clip_qkv");
}

}  // namespace

Architecture read_architecture(const Export& planned, std::vector<std::string>& notes) {
  const model::Model& model = planned.model;
  Architecture found;
  std::int64_t window = 0;
  for (const model::Layer& layer : model.layers) add_layer(planned, layer, found, window);
  if (found.attention) found.attention->window = window;
  planned.refuse_model_if(model.norm_after, "norms after each block");
  std::optional<model::Numerics> numerics = model::read_numerics(planned.config, model);
  planned.refuse_model_if(!numerics, "the family " + model.family);
  planned.refuse_model_if(model.embedding_norm, "a norm on the embedding");
  found.numerics = std::move(numerics).value();
  require_plain_numerics(planned, found);
  found.balancing = model::default_balancing(found.numerics.router, model::Start::Seed);
  for (const auto& [key, rule] : found.numerics.unsupported) {
    notes.push_back(fmt::format("check the launch against {}: {}", key.where(), rule));
  }
  return found;
}

}  // namespace caravan::launch
