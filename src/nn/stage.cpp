#include "nn/stage.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "base/overloaded.h"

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

Segment build_layer(const Context& context, int layer) {
  using Segments = std::vector<Segment>;
  const Overloaded build{
      [&](const model::Attention& block) { return Segments{attention(context, layer, block)}; },
      [&](const model::Mlp& block) { return feed_forward(context, layer, block); },
      [&](const model::Moe& block) { return feed_forward(context, layer, block); },
      [&](const auto&) -> Segments { throw InputError("the trainer does not implement a block of layer {}", layer); }};
  Segments segments;
  for (const model::Block& block : context.model.layers[layer]) {
    for (Segment& segment : std::visit(build, block)) segments.push_back(std::move(segment));
  }
  return chain(std::move(segments));
}

}  // namespace

Segment build_stage(Context context, layout::LayerRange layers, layout::Recompute recompute) {
  context.cos = rotary_table(context.settings.rotary, context.seq, [](double angle) { return std::cos(angle); });
  context.sin = rotary_table(context.settings.rotary, context.seq, [](double angle) { return std::sin(angle); });

  std::vector<Segment> segments;
  if (layers.first == 0) segments.push_back(embedding(context));
  for (int layer = layers.first; layer < layers.end(); ++layer) {
    Segment segment = build_layer(context, layer);
    segments.push_back(recompute == layout::Recompute::Full ? recomputed(std::move(segment)) : std::move(segment));
  }
  if (layers.end() == context.model.layer_count()) segments.push_back(head(context));
  return chain(std::move(segments));
}

void declare_whole_model(const model::Model& model, const Settings& settings, Parameters& parameters) {
  const auto placement = routing::Placement::in_order(model.experts(), 1);
  build_stage({.model = model, .settings = settings, .parameters = parameters, .seq = 1, .placement = placement},
              {0, model.layer_count()}, layout::Recompute::None);
}

}  // namespace caravan::nn
