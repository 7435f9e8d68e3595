#include "runtime/nn/chunk.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "base/overloaded.h"
#include "runtime/nn/expert_bank.h"
#include "runtime/nn/prediction.h"
#include "runtime/nn/vocabulary.h"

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
      [&](const model::DeltaNet& block) { return attention(context, layer, block); },
      [&](const model::Mlp& block) { return feed_forward(context, layer, block); },
      [&](const model::Moe& block) { return feed_forward(context, layer, block); },
      [&](const auto&) -> Segments { throw InputError("the trainer does not implement a block of layer {}", layer); }};
  const int ahead = layer - context.model.layer_count();
  const model::Layer& blocks = ahead < 0 ? context.model.layers[layer] : context.model.mtp_layers[ahead];
  std::size_t last_block = 0;
  for (const model::Block& block : blocks) {
    // What is recomputed must start from the hidden states alone, since that is all it saves.
    if (recompute == layout::Recompute::Selective && &block == &blocks.back() && blocks.size() > 1)
      append(unit, {add_to_residual()});
    last_block = unit.segments.size();
    append(unit, std::visit(build, block));
    append(unit, {scale(context.model_args.multipliers.residual)});
  }
  append(unit, {add_to_residual()});
  if (recompute != layout::Recompute::None) unit.kept = recompute == layout::Recompute::Full ? 0 : last_block;
}

/// The final norm and the loss, and then each MTP module with its own.
void append_head(Unit& unit, const Context& context) {
  const int layers = context.model.layer_count();
  const auto depths = static_cast<int>(context.model.mtp_layers.size());
  append(unit, {normalize(context, "model.norm")});
  const Parameter& table = head_table(context);
  std::optional<Prediction> around;
  for (int depth = 0; depth < depths; ++depth) {
    if (!around || !context.model_args.tensors.mtp_apart) around.emplace(context, layers + depth);
    append(unit, {keep_for_prediction()});
    append(unit, loss(context, table, depth));
    append(unit, look_up(context, depth + 1));
    append(unit, {around->merge});
    append_layer(unit, context, layers + depth, layout::Recompute::None);
    append(unit, {around->final_norm});
  }
  append(unit, loss(context, table, depths));
  unit.turns_around = true;
}

}  // namespace

Chunk build_chunk(Context context, Stretch stretch, layout::Recompute recompute, int recomputed) {
  const Rotary& rotary = context.model_args.rotary;
  const auto table = [&](auto wave) {
    return context.sequence.part_of(rotary_table(rotary, context.seq, wave)).to(context.device);
  };
  context.rope = {context.path, table([](double angle) { return std::cos(angle); }),
                  table([](double angle) { return std::sin(angle); }), rotary.interleaved};

  if (context.model_args.lora || context.model_args.purpose != Purpose::Training) context.parameters.freeze();
  Chunk chunk;
  const auto begin = [&](int id) -> Unit& {
    context.parameters.begin_unit(id);
    return chunk.emplace_back(Unit{id});
  };
  if (stretch.embeds) {
    Unit& unit = begin(0);
    append(unit, look_up(context, 0));
    append(unit, {add_to_residual()});
  }
  for (int i = 0; i < stretch.layers.count; ++i) {
    const int layer = stretch.layers.first + i;
    append_layer(begin(layer + 1), context, layer, i < recomputed ? recompute : layout::Recompute::None);
  }
  if (stretch.has_head) append_head(begin(context.model.layer_count() + 1), context);
  return chunk;
}

void declare_whole_model(const model::Model& model, const ModelArgs& model_args, Parameters& parameters) {
  std::deque<ExpertBank> banks;
  build_chunk({.model = model, .model_args = model_args, .parameters = parameters, .banks = banks, .seq = 1},
              {true, {0, model.layer_count()}, true}, layout::Recompute::None, 0);
}

}  // namespace caravan::nn
