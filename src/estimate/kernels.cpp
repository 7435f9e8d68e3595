#include "estimate/kernels.h"

#include <cmath>

#include "estimate/settled.h"

namespace caravan::estimate {
namespace {

using framework::Dispatch;

void add_age(const Problem& problem, framework::Speed& speed) {
  const framework::Framework& framework = problem.software.framework;
  const framework::Ageing& ageing = framework.libraries.ageing;
  const Month newest = std::min(ageing.newest, framework.released.value_or(ageing.newest));
  const Month released = problem.software.release();
  if (const std::optional<Month> chip = problem.cluster.accelerator.introduced) {
    const double newness = std::exp2(-std::max(0.0, released.years_since(*chip)) / ageing.halving_years);
    speed.gemm /= 1 + ageing.new_gemm * newness;
    speed.attention /= 1 + ageing.new_attention * newness;
  }
  const double years = std::clamp(newest.years_since(released), 0.0, ageing.most_years);
  if (problem.cluster.accelerator.is_amd()) speed.gemm /= std::exp(ageing.rocm_gemm * years);
  for (double* passes : {&speed.stream_passes, &speed.cast_passes}) *passes *= std::exp(ageing.elementwise * years);
  for (double* passes : {&speed.permute_passes, &speed.expert_bias_passes}) *passes *= std::exp(ageing.routed * years);
  speed.routed_operation = speed.routed_operation * std::exp(ageing.routed_host * years);
}

}  // namespace

framework::Speed speed_of(const Problem& problem) {
  framework::Speed speed = problem.software.framework.speed;
  if (!compiles(problem)) {
    for (double* passes : {&speed.stream_passes, &speed.cast_passes, &speed.logit_passes})
      *passes *= speed.eager_passes;
  }
  // PyTorch has always had one kernel for LayerNorm and one for GELU. It is RMSNorm, RoPE and SwiGLU that take several.
  if (problem.model.norm_bias) speed.stream_passes = std::min(speed.stream_passes, 1.0);
  if (!fuses_loss(problem)) speed.logit_passes *= speed.unfused_loss_passes;
  // An index and a gather take the place of each fused kernel. This is assumed: no published run has them.
  if (problem.software.permute_fusion == false) speed.permute_passes *= 2;
  if (problem.cluster.accelerator.kind != cluster::DeviceKind::Cpu) add_age(problem, speed);
  return speed;
}

framework::Footprint footprint_of(const Problem& problem, const layout::Layout& layout) {
  framework::Footprint footprint = problem.software.framework.footprint;
  if (!compiles(problem)) {
    footprint.norm *= footprint.eager_norm;
    if (problem.software.method == framework::Method::Full) footprint.norm += footprint.eager_norm_weight;
    const bool clamps = problem.model.family == "gpt_oss" && footprint.eager_clamped_activation > 0;
    footprint.activation *= clamps ? footprint.eager_clamped_activation : footprint.eager_activation;
    const Bytes logit = layout.tp > 1 ? footprint.eager_split_logit : footprint.eager_logit;
    if (logit > Bytes(0)) footprint.logit = logit;
  }
  if (!fuses_loss(problem)) footprint.logit += footprint.unfused_logit;
  return footprint;
}

framework::Dispatcher dispatcher_of(const Problem& problem, Dispatch dispatch) {
  const framework::Framework& framework = problem.software.framework;
  if (framework.design.hop_plans) return {};
  const framework::Libraries& libraries = framework.libraries;
  // caravan.torch deduplicates over the library's own all-to-all.
  const bool is_plain = dispatch == Dispatch::Flat || dispatch == Dispatch::AllToAll ||
                        dispatch == Dispatch::AllGather || (dispatch == Dispatch::Dedup && framework.base == "trl");
  framework::Dispatcher dispatcher = is_plain                         ? libraries.alltoall
                                     : dispatch == Dispatch::HybridEp ? libraries.hybridep
                                                                      : libraries.deepep;
  dispatcher.direct = framework.speed.dispatch.value_or(dispatcher.direct);
  return dispatcher;
}

}  // namespace caravan::estimate
