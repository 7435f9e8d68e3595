#include <numeric>

#include "runtime/kernels/experts.h"
#include "runtime/kernels/grouped.h"

namespace caravan::kernels {
namespace {

Permutation sort_by_slot(const Routes& routes) {
  const std::vector<std::int64_t>& counts = routes.counts;
  return sort_by_key(Path::Fused, routes.slots_RW, routes.slots,
                     counts.empty() ? std::nullopt : std::optional(std::reduce(counts.begin(), counts.end())));
}

/// Grouped GEMMs on copies of the rows. The copies are several times the rows' size, so each use makes its own.
class FusedExperts : public ExpertPass {
 public:
  explicit FusedExperts(ExpertInputs inputs)
      : ExpertPass(std::move(inputs)),
        swiglu_{Path::Fused,        in_.activation,
                in_.weights_RW,     sort_by_slot(in_.routes),
                in_.clamp,          in_.matrices.gate_up_bias_E2F,
                in_.routes.slots_RW},
        gemm_(swiglu_.routed.ends, in_.routes.counts, in_.matrices.down_EDF) {}

  at::Tensor forward() override {
    gate_up_ = gemm_.multiply(copies_of(in_.x_RD), in_.matrices.gate_up_E2FD.mT());
    return combined(gemm_.multiply(swiglu_.forward(gate_up_), in_.matrices.down_EDF.mT()));
  }

  Gradients backward(const at::Tensor& dout_RD) override {
    dout_RD_ = dout_RD;
    activated_ = gemm_.multiply(copies_of(dout_RD), in_.matrices.down_EDF);
    const at::Tensor dweights = swiglu_.backward(gate_up_, activated_);
    return {combined(gemm_.multiply(gate_up_, in_.matrices.gate_up_E2FD)), dweights};
  }

  void add_weight_gradients(const ExpertMatrices& sums) const override {
    gemm_.add_products(sums.gate_up_E2FD, gate_up_, copies_of(in_.x_RD));
    gemm_.add_products(sums.down_EDF, copies_of(dout_RD_), activated_);
    if (sums.gate_up_bias_E2F.defined()) gemm_.add_rows(sums.gate_up_bias_E2F, gate_up_);
  }

 private:
  at::Tensor copies_of(const at::Tensor& x_RD) const { return permute(Path::Fused, x_RD, swiglu_.routed); }
  at::Tensor combined(const at::Tensor& copies) const { return combine(Path::Fused, copies, swiglu_.routed); }

  Swiglu swiglu_;
  GroupedGemm gemm_;
};

}  // namespace

std::shared_ptr<ExpertPass> fused_experts(ExpertInputs inputs) {
  return std::make_shared<FusedExperts>(std::move(inputs));
}

}  // namespace caravan::kernels
