#include "runtime/kernels/experts.h"

#include "placement/placement.h"
#include "runtime/kernels/linear.h"
#include "runtime/kernels/transfer.h"

namespace caravan::kernels {
namespace {

/// An expert at a time.
class PlainExperts : public ExpertPass {
 public:
  explicit PlainExperts(ExpertInputs inputs)
      : ExpertPass(std::move(inputs)),
        sorted_(placement::assign(download<int>(in_.routes.slots_RW), in_.routes.slots_RW.size(1), in_.routes.slots)),
        rows_(upload(sorted_.rows, in_.x_RD.device())),
        routes_(upload(sorted_.weights, in_.x_RD.device())) {}

  at::Tensor forward() override {
    const auto& [gate_up_E2FD, down_EDF, bias_E2F] = in_.matrices;
    const at::Tensor weights = in_.weights_RW.view(-1).index_select(0, routes_);
    const at::Tensor out_RD = in_.x_RD.new_zeros(in_.x_RD.sizes(), at::kFloat);
    gate_up_ = in_.x_RD.new_empty({sorted_.entries(), gate_up_E2FD.size(1)});
    for (int slot = 0; slot < sorted_.slots(); ++slot) {
      const at::Tensor gate_up = part(gate_up_, slot).copy_(rows_of(in_.x_RD, slot).mm(gate_up_E2FD[slot].t()));
      if (bias_E2F.defined()) gate_up.add_(bias_E2F[slot]);
      add_to_rows(out_RD, slot,
                  plain_swiglu(in_.activation, in_.clamp, gate_up, part(weights, slot)).mm(down_EDF[slot].t()));
    }
    return out_RD.to(in_.x_RD.scalar_type());
  }

  Gradients backward(const at::Tensor& dout_RD) override {
    const auto& [gate_up_E2FD, down_EDF, bias_E2F] = in_.matrices;
    dout_RD_ = dout_RD;
    activated_ = gate_up_.new_empty({sorted_.entries(), down_EDF.size(2)});
    for (int slot = 0; slot < sorted_.slots(); ++slot)
      part(activated_, slot).copy_(rows_of(dout_RD, slot).mm(down_EDF[slot]));
    const at::Tensor dweights =
        Swiglu{Path::Plain, in_.activation, in_.weights_RW, {.sources = routes_}, in_.clamp}.backward(gate_up_,
                                                                                                      activated_);
    const at::Tensor dx_RD = dout_RD.new_zeros(dout_RD.sizes(), at::kFloat);
    for (int slot = 0; slot < sorted_.slots(); ++slot)
      add_to_rows(dx_RD, slot, part(gate_up_, slot).mm(gate_up_E2FD[slot]));
    return {dx_RD.to(dout_RD.scalar_type()), dweights};
  }

  void add_weight_gradients(const ExpertMatrices& sums) const override {
    for (int slot = 0; slot < sorted_.slots(); ++slot) {
      if (sorted_.count(slot) == 0) continue;
      add_matmul(Path::Plain, sums.gate_up_E2FD[slot], part(gate_up_, slot).t(), rows_of(in_.x_RD, slot));
      add_matmul(Path::Plain, sums.down_EDF[slot], rows_of(dout_RD_, slot).t(), part(activated_, slot));
      if (sums.gate_up_bias_E2F.defined())
        sums.gate_up_bias_E2F[slot].add_(part(gate_up_, slot).sum(0, false, at::kFloat));
    }
  }

 private:
  /// One expert's share of what has a row for each route.
  at::Tensor part(const at::Tensor& sorted, int slot) const {
    return sorted.narrow(0, sorted_.offsets[slot], sorted_.count(slot));
  }
  at::Tensor rows_of(const at::Tensor& x_RD, int slot) const { return x_RD.index_select(0, part(rows_, slot)); }
  void add_to_rows(const at::Tensor& sum_RD, int slot, const at::Tensor& values) const {
    add_rows(Path::Plain, sum_RD, part(rows_, slot), values);
  }

  placement::Assignment sorted_;
  at::Tensor rows_;
  at::Tensor routes_;
};

}  // namespace

std::shared_ptr<ExpertPass> ExpertPass::make(Path path, ExpertInputs inputs) {
  if (path == Path::Fused) return fused_experts(std::move(inputs));
  if (path == Path::Tuned && inputs.activation == Activation::Silu) return tuned_experts(std::move(inputs));
  return std::make_shared<PlainExperts>(std::move(inputs));
}

OutputBias::OutputBias(Path path, at::Tensor bias_ED, const Routes& routes, const at::Tensor& weights_RW)
    : path_(path),
      bias_ED_(std::move(bias_ED)),
      slots_RW_(routes.slots_RW.clamp_min(0).to(at::kLong)),
      kept_RW_(routes.slots_RW.ge(0)),
      weights_RE_(weights_RW.new_zeros({weights_RW.size(0), bias_ED_.size(0)})
                      .scatter_add_(1, slots_RW_, weights_RW.where(kept_RW_, 0))
                      .to(bias_ED_.scalar_type())) {}

void OutputBias::add_to(const at::Tensor& out_RD) const { add_matmul(path_, out_RD, weights_RE_, bias_ED_); }

void OutputBias::add_weights_gradient(const at::Tensor& dweights_RW, const at::Tensor& dout_RD) const {
  dweights_RW.addcmul_(matmul_to_fp32(path_, dout_RD, bias_ED_.t()).gather(1, slots_RW_), kept_RW_);
}

void OutputBias::add_gradient(const at::Tensor& sums_ED, const at::Tensor& dout_RD) const {
  add_matmul(path_, sums_ED, weights_RE_.t(), dout_RD);
}

}  // namespace caravan::kernels
