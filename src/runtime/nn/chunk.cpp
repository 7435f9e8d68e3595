#include "runtime/nn/chunk.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "base/overloaded.h"
#include "runtime/nn/expert_bank.h"

namespace caravan::nn {
namespace {

template <typename Wave>
at::Tensor rotary_table(const Rotary& rotary, int seq, Wave wave) {
  at::Tensor table = at::empty({seq, std::ssize(rotary.frequencies)});
  float* next = table.data_ptr<float>();
  for (int position = 0; position < seq; ++position) {
    for (const double frequency : rotary.frequencies) {
      *next++ = static_cast<float>(rotary.amplitude * wave(frequency * position));
    }
  }
  return table;
}

void append(Unit& unit, Segments segments) {
  for (Segment& segment : segments) {
    if (segment.forward) unit.segments.push_back(std::move(segment));
  }
  unit.kept = unit.segments.size();
}

void append_layer(Unit& unit, const Context& context, int layer, layout::Recompute recompute) {
  const Overloaded build{
      [&](const model::Attention& block) { return attention(context, layer, block); },
      [&](const model::LatentAttention& block) { return attention(context, layer, block); },
      [&](const model::Mlp& block) { return feed_forward(context, layer, block); },
      [&](const model::Moe& block) { return feed_forward(context, layer, block); },
      [&](const auto&) -> Segments { throw InputError("the trainer does not implement a block of layer {}", layer); }};
  const model::Layer& blocks = context.model.layers[layer];
  std::size_t last_block = 0;
  for (const model::Block& block : blocks) {
    // What is recomputed must start from the hidden states alone, since that is all it saves.
    if (recompute == layout::Recompute::Selective && &block == &blocks.back() && blocks.size() > 1)
      append(unit, {add_to_residual()});
    last_block = unit.segments.size();
    append(unit, std::visit(build, block));
  }
  append(unit, {add_to_residual()});
  if (recompute != layout::Recompute::None) unit.kept = recompute == layout::Recompute::Full ? 0 : last_block;
}

}  // namespace

Chunk build_chunk(Context context, Stretch stretch, layout::Recompute recompute, int recomputed) {
  const Rotary& rotary = context.model_args.rotary;
  const auto table = [&](auto wave) { return rotary_table(rotary, context.seq, wave).to(context.device); };
  context.rope = {context.path, table([](double angle) { return std::cos(angle); }),
                  table([](double angle) { return std::sin(angle); }), rotary.interleaved};

  if (context.model_args.lora) context.parameters.freeze();
  Chunk chunk;
  const auto begin = [&](int id) -> Unit& {
    context.parameters.begin_unit(id);
    return chunk.emplace_back(Unit{id});
  };
  if (stretch.embeds) {
    Unit& unit = begin(0);
    append(unit, embedding(context));
  }
  for (int i = 0; i < stretch.layers.count; ++i) {
    const int layer = stretch.layers.first + i;
    append_layer(begin(layer + 1), context, layer, i < recomputed ? recompute : layout::Recompute::None);
  }
  if (stretch.has_head) {
    Unit& unit = begin(context.model.layer_count() + 1);
    append(unit, head(context));
    unit.turns_around = true;
  }
  return chunk;
}

void declare_whole_model(const model::Model& model, const ModelArgs& model_args, Parameters& parameters) {
  std::deque<ExpertBank> banks;
  build_chunk({.model = model, .model_args = model_args, .parameters = parameters, .banks = banks, .seq = 1},
              {true, {0, model.layer_count()}, true}, layout::Recompute::None, 0);
}

}  // namespace caravan::nn
