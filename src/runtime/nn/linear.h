#pragma once

#include <string>

#include "runtime/kernels/path.h"
#include "runtime/nn/parameters.h"
#include "runtime/nn/segment.h"

namespace caravan::nn {

struct Context;

/// One or more of Hugging Face's linear layers with the same input, as one GEMM. Under LoRA, each that is a target
/// has an adapter.
class Linear {
 public:
  struct Part {
    std::string name;
    std::int64_t out;
    /// What transformers calls it in memory, if checkpoints have another name.
    std::string other_name;
    /// If its output is several things side by side, each of which has heads: their sizes.
    Shape sections;
  };
  /// What tensor parallelism cuts. With the input cut, the result is a partial sum.
  enum class Cut { Nothing, Output, Input };

  /// Only a projection takes an adapter, or Muon.
  enum class Role { Projection, Gate, Router };

  Linear(const Context& context, const std::vector<Part>& parts, std::int64_t in, bool bias, Cut cut,
         Role role = Role::Projection);
  Linear(const Context& context, const Parameter& weight);

  at::Tensor forward(const at::Tensor& x) const;
  /// Unrounded: for a layer without an adapter.
  at::Tensor forward_to_fp32(const at::Tensor& x) const;
  /// Returns the gradient of x. If `dx` is given, it adds the gradient to that.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& x, WeightQueue& later, at::Tensor dx = {}) const;

 private:
  /// Adds `scale_` x up(down(x)) to some columns of the result (arXiv 2106.09685).
  struct Adapter {
    const Parameter* down;
    const Parameter* up;
    std::int64_t first_column;

    at::Tensor columns_of(const at::Tensor& y) const { return y.narrow(1, first_column, up->shape[0]); }
  };
  at::Tensor compress(const Adapter& adapter, const at::Tensor& x) const;

  /// A frozen router's is kept in fp32.
  at::Tensor weight_for(const at::Tensor& x) const { return weight_->value.to(x.scalar_type()); }

  const Parameter* weight_;
  const Parameter* bias_ = nullptr;
  std::vector<Adapter> adapters_;
  double scale_ = 0;
  kernels::Path path_;
};

}  // namespace caravan::nn
