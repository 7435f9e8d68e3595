#include "runtime/nn/prediction.h"

#include <ATen/ops/cat.h>

namespace caravan::nn {

Prediction::Prediction(const Context& context, int layer) {
  const auto named = [&](std::string_view in_layer, std::string_view apart) {
    return context.model_args.tensors.mtp_apart ? fmt::format("mtp.{}", apart) : context.in_layer(layer, in_layer);
  };
  const std::int64_t hidden = context.model.hidden;
  const Norm of_embeddings(context, named("enorm", "pre_fc_norm_embedding"), hidden);
  const Norm of_states(context, named("hnorm", "pre_fc_norm_hidden"), hidden);
  const Linear linear(context, {{named("eh_proj", "fc"), hidden}}, 2 * hidden, false, Linear::Cut::Nothing);
  merge = {[=](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    const at::Tensor embeddings = flow.rows;
    const at::Tensor states = flow.aside;
    const at::Tensor both = at::cat({of_embeddings.forward(embeddings), of_states.forward(states)}, 1);
    flow = {linear.forward(both)};
    return [=](Flow& gradient, WeightQueue& later) {
      const std::vector<at::Tensor> d = linear.backward(gradient.hidden, both, later).chunk(2, 1);
      gradient = {};
      gradient.rows = of_embeddings.backward(d[0].contiguous(), embeddings);
      gradient.aside = of_states.backward(d[1].contiguous(), states);
    };
  }};
  final_norm = normalize(context, named("shared_head.norm", "norm"));
}

Segment keep_for_prediction() {
  return {[](Flow& flow, const MicroBatch& /*batch*/) -> Backward {
    flow.aside = flow.rows;
    return [](Flow& gradient, WeightQueue& /*later*/) { gradient = {.rows = gradient.aside.add_(gradient.rows)}; };
  }};
}

}  // namespace caravan::nn
