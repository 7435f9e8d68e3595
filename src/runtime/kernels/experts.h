#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "runtime/kernels/routes.h"
#include "runtime/kernels/swiglu.h"

namespace caravan::kernels {

/// The matrices of a rank's experts, or their gradients. Each expert's gate lies above its up projection.
struct ExpertMatrices {
  at::Tensor gate_up_E2FD;
  at::Tensor down_EDF;
  /// Undefined for experts without biases.
  at::Tensor gate_up_bias_E2F;
};

struct ExpertInputs {
  Activation activation;
  ExpertMatrices matrices;
  Routes routes;
  at::Tensor x_RD;
  /// In fp32.
  at::Tensor weights_RW;
  std::optional<Clamp> clamp;
};

/// One pass of gated experts over their rows. For each route,
/// out[row] += weight x down(activation(gate(x[row])) x up(x[row])).
/// Beside its inputs it saves only the first GEMM's result, which the backward pass replaces by its gradient.
class ExpertPass {
 public:
  /// The tuned path has SiLU alone; with another activation the plain one is taken.
  static std::shared_ptr<ExpertPass> make(Path path, ExpertInputs inputs);
  virtual ~ExpertPass() = default;

  virtual at::Tensor forward() = 0;

  struct Gradients {
    at::Tensor x_RD;
    at::Tensor weights_RW;
  };
  /// After `forward`, once.
  virtual Gradients backward(const at::Tensor& dout_RD) = 0;

  /// At any time after `backward`.
  virtual void add_weight_gradients(const ExpertMatrices& sums) const = 0;

 protected:
  explicit ExpertPass(ExpertInputs inputs) : in_(std::move(inputs)) {}

  ExpertInputs in_;
  /// A row for each route, sorted by slot.
  at::Tensor gate_up_;
  // Kept from the backward pass for the weight gradients.
  at::Tensor activated_;
  at::Tensor dout_RD_;
};

/// The bias of the experts' down projections. It is one small GEMM for all of them: the rows' weights by slot, times
/// the biases.
class OutputBias {
 public:
  OutputBias(Path path, at::Tensor bias_ED, const Routes& routes, const at::Tensor& weights_RW);

  void add_to(const at::Tensor& out_RD) const;
  void add_weights_gradient(const at::Tensor& dweights_RW, const at::Tensor& dout_RD) const;
  void add_gradient(const at::Tensor& sums_ED, const at::Tensor& dout_RD) const;

 private:
  Path path_;
  at::Tensor bias_ED_;
  /// A dropped route has slot 0, and is not kept.
  at::Tensor slots_RW_;
  at::Tensor kept_RW_;
  at::Tensor weights_RE_;
};

std::shared_ptr<ExpertPass> tuned_experts(ExpertInputs inputs);
std::shared_ptr<ExpertPass> fused_experts(ExpertInputs inputs);

}  // namespace caravan::kernels
