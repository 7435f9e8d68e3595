#pragma once

#include <string>

#include "kernels/norm.h"
#include "kernels/path.h"
#include "model/model.h"
#include "nn/parameters.h"
#include "nn/segment.h"
#include "nn/settings.h"
#include "routing/placement.h"

// Each function here declares a block's parameters, under Hugging Face's names, and returns the segment that uses them.
namespace caravan::nn {

/// What all the layers of a rank share. The parameters must outlive the segments.
struct Context {
  const model::Model& model;
  const Settings& settings;
  Parameters& parameters;
  kernels::Path path{};
  int seq = 0;
  /// Losses are means over this many sequences, so gradients need only be summed over the ranks.
  int global_batch = 1;
  /// Tokens whose logits exist at a time.
  int loss_chunk = 1;
  std::uint64_t seed = 0;

  /// The experts of the group, and this rank's position in it.
  const routing::Placement& placement;
  int member = 0;
  /// The trainer's segments that take rows to their experts' ranks and back. Empty if all experts are here.
  Segment dispatch;
  Segment combine;

  /// The rotary tables, S x K/2.
  at::Tensor cos;
  at::Tensor sin;
};

/// An RMS norm with its weight.
class Norm {
 public:
  Norm(const Context& context, const std::string& name, std::int64_t width);

  at::Tensor forward(const at::Tensor& x) const { return kernel().forward(x); }
  /// Replaces `dy` by the gradient of x, plus `residual` if that is given, and returns it.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& residual = {}) const;

 private:
  kernels::RmsNorm kernel() const { return {path_, weight_->value, epsilon_}; }

  const Parameter* weight_;
  kernels::Path path_;
  float epsilon_;
};

/// One or more of Hugging Face's linear layers with the same input, as one product.
class Linear {
 public:
  struct Part {
    std::string name;
    std::int64_t out;
  };
  Linear(const Context& context, const std::vector<Part>& parts, std::int64_t in, bool bias);

  /// Adds `residual` if that is given.
  at::Tensor forward(const at::Tensor& x, const at::Tensor& residual = {}) const;
  /// Returns the gradient of x.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& x, WeightQueue& later) const;

 private:
  const Parameter* weight_;
  const Parameter* bias_ = nullptr;
  kernels::Path path_;
};

Segment embedding(const Context& context);
Segment attention(const Context& context, int layer, const model::Attention& block);
std::vector<Segment> feed_forward(const Context& context, int layer, const model::Mlp& block);
std::vector<Segment> feed_forward(const Context& context, int layer, const model::Moe& block);
/// The final norm, the logits and the loss. Its backward pass needs no incoming gradient.
Segment head(const Context& context);

/// "model.layers.3.SUFFIX"
std::string in_layer(int layer, std::string_view suffix);

}  // namespace caravan::nn
