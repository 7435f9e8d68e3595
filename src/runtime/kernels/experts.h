#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "runtime/kernels/path.h"
#include "runtime/kernels/routes.h"

namespace caravan::kernels {

/// The matrices of a rank's experts, or their gradients. Each expert's gate lies above its up projection.
struct ExpertMatrices {
  at::Tensor gate_up_E2FD;
  at::Tensor down_EDF;
};

struct ExpertInputs {
  Activation activation;
  ExpertMatrices matrices;
  Routes routes;
  at::Tensor x_RD;
  /// In fp32.
  at::Tensor weights_RW;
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

std::shared_ptr<ExpertPass> tuned_experts(ExpertInputs inputs);
std::shared_ptr<ExpertPass> fused_experts(ExpertInputs inputs);

}  // namespace caravan::kernels
