#include "nn/layers.h"

#include "kernels/linear.h"
#include "kernels/loss.h"

namespace caravan::nn {
namespace {

const Parameter& embedding_table(const Context& context) {
  const model::Model& model = context.model;
  return context.parameters.declare(
      {"model.embed_tokens.weight", {model.vocabulary, model.hidden}, Init::Normal, context.settings.pad_token},
      model.tied_embeddings ? Sharing::Tied : Sharing::Dense);
}

}  // namespace

std::string in_layer(int layer, std::string_view suffix) { return fmt::format("model.layers.{}.{}", layer, suffix); }

Norm::Norm(const Context& context, const std::string& name, std::int64_t width)
    : weight_(&context.parameters.declare({name + ".weight", {width}, Init::Ones})),
      path_(context.path),
      epsilon_(context.settings.norm_epsilon) {}

at::Tensor Norm::backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& residual) const {
  kernel().backward(dy, x, residual, dy, weight_->gradient);
  return dy;
}

Linear::Linear(const Context& context, const std::vector<Part>& parts, std::int64_t in, bool bias)
    : path_(context.path) {
  std::vector<Piece> weights;
  std::vector<Piece> biases;
  std::int64_t out = 0;
  for (const Part& part : parts) {
    weights.push_back({part.name + ".weight", {part.out, in}});
    biases.push_back({part.name + ".bias", {part.out}, Init::Zeros});
    out += part.out;
  }
  weight_ = &context.parameters.declare({out, in}, weights);
  if (bias) bias_ = &context.parameters.declare({out}, biases);
}

at::Tensor Linear::forward(const at::Tensor& x, const at::Tensor& residual) const {
  at::Tensor y = kernels::matmul(path_, x, weight_->value.t());
  if (bias_ != nullptr) y.add_(bias_->value);
  if (residual.defined()) y.add_(residual);
  return y;
}

at::Tensor Linear::backward(const at::Tensor& dy, const at::Tensor& x, WeightQueue& later) const {
  later.add([self = *this, dy, x] {
    kernels::add_matmul(self.path_, self.weight_->gradient, dy.t(), x);
    if (self.bias_ != nullptr) self.bias_->gradient.add_(dy.sum(0));
  });
  return kernels::matmul(path_, dy, weight_->value);
}

Segment embedding(const Context& context) {
  return [table = &embedding_table(context), path = context.path, pad = context.settings.pad_token](
             Flow& flow, const MicroBatch& batch) -> Backward {
    flow.hidden = table->value.index_select(0, batch.tokens_T);
    return [=, tokens = batch.tokens_T](Flow& gradient, WeightQueue& later) {
      later.add([=, rows = gradient.hidden] {
        kernels::add_rows(path, table->gradient, tokens, pad ? rows.mul(tokens.ne(*pad).unsqueeze(1)) : rows);
      });
    };
  };
}

Segment head(const Context& context) {
  const model::Model& model = context.model;
  const Norm norm(context, "model.norm", model.hidden);
  const Parameter* const table =
      model.tied_embeddings ? &embedding_table(context)
                            : &context.parameters.declare({"lm_head.weight", {model.vocabulary, model.hidden}});
  const double scale = 1 / (static_cast<double>(context.global_batch) * context.seq);
  return [=, path = context.path, chunk = context.loss_chunk](Flow& flow, const MicroBatch& batch) -> Backward {
    const at::Tensor x = std::exchange(flow.hidden, {});
    const kernels::Loss loss = kernels::cross_entropy(path, norm.forward(x), table->value, batch.targets_T,
                                                      static_cast<float>(scale), chunk, table->gradient);
    batch.tally->cross_entropy.add_(loss.sum, scale);
    return [dx = norm.backward(loss.dx_TD, x)](Flow& gradient, WeightQueue& /*later*/) { gradient.hidden = dx; };
  };
}

}  // namespace caravan::nn
