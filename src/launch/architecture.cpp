#include "launch/architecture.h"

#include <algorithm>
#include <utility>

#include "base/overloaded.h"
#include "model/family.h"

namespace caravan::launch {
namespace {

template <typename Block>
void keep(const Export& planned, std::optional<Block>& kept, const Block& block) {
  planned.refuse_model_if(kept && *kept != block, "layers of different sizes");
  kept = block;
}

void add_layer(const Export& planned, const model::Layer& layer, Attentions known, Architecture& found,
               std::int64_t& window) {
  for (std::vector<int>* marks : {&found.sparse, &found.windowed, &found.linear, &found.unrotated}) marks->push_back(0);
  const bool common = known == Attentions::Common;
  const Overloaded add{
      [&](model::Attention block) {
        planned.refuse_model_if(common && block.chunk > 0, "chunked attention");
        planned.refuse_model_if(block.separate_gate, "a gate on attention with a projection of its own");
        planned.refuse_model_if(block.indexer.top_k > 0, "sparse attention with an indexer");
        planned.refuse_model_if(block.value_dim > 0 && block.value_dim != block.head_dim,
                                "keys and values of two sizes");
        planned.refuse_model_if(block.qk_norm && block.qk_weights == model::NormWeights::None,
                                "a norm on the queries and keys of only the layers with positions");
        planned.refuse_if(block.chunk > 0 && block.chunk < planned.job.seq, "attention in chunks of the sequence",
                          fmt::format("--seq {}", block.chunk));
        planned.refuse_model_if(common && block.output_gate, "gated attention");
        planned.refuse_model_if(block.keys != model::KeySource::TwoProjections, "shared keys and values");
        planned.refuse_model_if(block.qk_norm && block.qk_weights != model::NormWeights::OneHead,
                                "a norm on queries and keys that spans all heads");
        planned.refuse_model_if(block.window > 0 && window > 0 && block.window != window, "windows of several sizes");
        found.windowed.back() = block.window > 0 ? 1 : 0;
        window = std::max(window, block.window);
        block.window = block.chunk = 0;
        found.unrotated.back() = block.rotary ? 0 : 1;
        if (found.attention && !common)
          block.rotary = found.attention->rotary = block.rotary || found.attention->rotary;
        keep(planned, found.attention, block);
      },
      [&](const model::LatentAttention& block) {
        planned.refuse_model_if(common && block.indexer.top_k > 0, "sparse attention with an indexer");
        planned.refuse_model_if(block.indexer.top_k > 0 && block.indexer.heads == 0, "layers that share an indexer");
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
      [&](const model::DeltaNet& block) {
        planned.refuse_model_if(common, "linear attention (gated delta rule)");
        found.linear.back() = 1;
        keep(planned, found.delta_net, block);
      },
      [&](const model::NgramEmbedding&) { planned.refuse_model_if(true, "n-gram embeddings"); },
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
  planned.refuse_model_if(numerics.multipliers != model::Multipliers(), "constant multipliers");
}

}  // namespace

Architecture read_architecture(const Export& planned, std::vector<std::string>& notes, Attentions known) {
  const model::Model& model = planned.model;
  Architecture found;
  std::int64_t window = 0;
  for (const model::Layer& layer : model.layers) add_layer(planned, layer, known, found, window);
  planned.refuse_model_if(!found.attention && !found.latent, "layers that all lack full attention");
  if (found.attention) found.attention->window = window;
  planned.refuse_model_if(model.norm_after, "norms after each block");
  model::Config text = planned.config;
  if (model::family_of(model).multimodal) text.fields = text.fields["text_config"];
  std::optional<model::Numerics> numerics = model::read_numerics(text, model);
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
