#include "runtime/kernels/swiglu.h"

#include "runtime/kernels/activation.h"
#include "runtime/kernels/gpu/launch.h"

namespace caravan::kernels {
namespace {

using enum gpu::Access;

at::Tensor of_each_copy(const at::Tensor& weights_RW, const Permutation& routed) {
  return weights_RW.defined() ? weights_RW.view(-1).index_select(0, routed.sources) : weights_RW;
}

at::Tensor with_bias(const Swiglu& swiglu, const at::Tensor& gate_up) {
  if (!swiglu.bias_E2F.defined()) return gate_up;
  return gate_up.add(swiglu.bias_E2F.index_select(0, of_each_copy(swiglu.slots_RW, swiglu.routed)));
}

gpu::Swiglu arguments_for(gpu::Launch& launch, const Swiglu& swiglu, const at::Tensor& gate_up,
                          const at::Tensor& activated, bool backward) {
  const at::Tensor& ends = swiglu.routed.ends;
  return {.gate_up = launch.matrix(gate_up, backward ? Update : Read),
          .activated = launch.matrix(activated, backward ? Update : Write),
          .weights = launch.values<float>(swiglu.weights_RW, Read),
          .sources = launch.values<int>(swiglu.routed.sources, Read),
          .end = launch.values<int>(ends.defined() ? ends.slice(0, -1) : ends, Read),
          .rows = activated.size(0),
          .width = static_cast<int>(activated.size(1)),
          .activation = static_cast<int>(swiglu.activation),
          .bias = launch.matrix(swiglu.bias_E2F, Read),
          .slots = launch.values<int>(swiglu.bias_E2F.defined() ? swiglu.slots_RW : at::Tensor(), Read),
          .limit = swiglu.clamp ? swiglu.clamp->limit : 0,
          .sharpness = swiglu.clamp ? swiglu.clamp->sharpness : 0};
}

}  // namespace

at::Tensor plain_swiglu(Activation activation, const std::optional<Clamp>& clamp, const at::Tensor& gate_up,
                        const at::Tensor& weights) {
  const std::vector<at::Tensor> halves = gate_up.chunk(2, 1);
  const at::Tensor gate = clamp ? halves[0].clamp_max(clamp->limit) : halves[0];
  const at::Tensor gated =
      clamp ? gate.mul(gate.mul(clamp->sharpness).sigmoid()).mul(halves[1].clamp(-clamp->limit, clamp->limit).add(1))
            : activate(activation, gate).mul(halves[1]);
  return weights.defined() ? gated.mul(weights.unsqueeze(1)).to(gate_up.scalar_type()) : gated;
}

at::Tensor Swiglu::forward(const at::Tensor& gate_up) const {
  if (!gpu::runs(path, gate_up))
    return plain_swiglu(activation, clamp, with_bias(*this, gate_up), of_each_copy(weights_RW, routed));
  at::Tensor activated = gate_up.new_empty({gate_up.size(0), gate_up.size(1) / 2});
  gpu::Launch launch(gate_up);
  launch(arguments_for(launch, *this, gate_up, activated, false), gpu::a_warp_each(gate_up.size(0)));
  return activated;
}

at::Tensor Swiglu::backward(const at::Tensor& gate_up, const at::Tensor& dactivated) const {
  const bool weighted = weights_RW.defined();
  if (!gpu::runs(path, gate_up)) {
    const at::Tensor leaf = gate_up.detach().requires_grad_();
    const at::Tensor weights = weighted ? weights_RW.detach().requires_grad_() : weights_RW;
    const at::Tensor activated = plain_swiglu(activation, clamp, with_bias(*this, leaf), of_each_copy(weights, routed));
    activated.backward(dactivated);
    gate_up.copy_(leaf.grad());
    dactivated.copy_(activated.detach());
    return weighted ? weights.grad() : weights;
  }
  at::Tensor dweights = weighted ? weights_RW.new_zeros(weights_RW.sizes()) : weights_RW;
  gpu::Launch launch(gate_up);
  launch(gpu::SwigluBackward{arguments_for(launch, *this, gate_up, dactivated, true),
                             launch.values<float>(dweights, Write)},
         gpu::a_warp_each(gate_up.size(0)));
  return dweights;
}

}  // namespace caravan::kernels
