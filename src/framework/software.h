#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/accelerator.h"
#include "framework/framework.h"

namespace caravan::framework {

enum class AttentionKernel { Flash, Eager };
constexpr auto names(AttentionKernel /*tag*/) { return std::to_array<std::string_view>({"flash", "eager"}); }

enum class Routing {
  /// Every expert gets the same number of tokens, as in a benchmark or after a long run with a balancing bias.
  Balanced,
  /// Loads are uneven, and every rank waits for the busiest.
  Dropless,
  /// Each expert's tokens are cut or padded to the mean.
  Capacity
};
constexpr auto names(Routing /*tag*/) { return std::to_array<std::string_view>({"balanced", "dropless", "capacity"}); }

// Among LoRA's targets, for a framework that adapts routed experts only if it is told to: those, and all the rest.
inline constexpr const char* kExpertsTarget = "experts";
inline constexpr const char* kAllTargets = "all";

enum class Optimizer { AdamW, Muon, Sgd };
constexpr auto names(Optimizer /*tag*/) { return std::to_array<std::string_view>({"adamw", "muon", "sgd"}); }

/// What `--recompute selective` takes in, where the framework lets its user name modules.
enum class Selective { AsNeeded, CheapParts, FeedForward };
constexpr auto names(Selective /*tag*/) {
  return std::to_array<std::string_view>({"as-needed", "cheap", "feed-forward"});
}

/// By Megatron-LM's names.
enum class Module { CoreAttention, Norms, LatentExpansion, ExpertActivation, Mlp, Moe, SharedExperts };
constexpr auto names(Module /*tag*/) {
  return std::to_array<std::string_view>(
      {"core_attn", "layernorm", "mla_up_proj", "moe_act", "mlp", "moe", "shared_experts"});
}

/// What one scale of fp8 covers: a tensor, as it is now or was in earlier steps; 128 values; or 32.
enum class Fp8Recipe { Tensorwise, Delayed, Blockwise, Mxfp8 };
constexpr auto names(Fp8Recipe /*tag*/) {
  return std::to_array<std::string_view>({"tensorwise", "delayed", "blockwise", "mxfp8"});
}

/// Of the optimizer's moments.
enum class StatePrecision { Fp32, Bf16, Int8 };
constexpr auto names(StatePrecision /*tag*/) { return std::to_array<std::string_view>({"fp32", "bf16", "int8"}); }

/// A framework and how it is set up: all that the planner knows of the software. estimate/settled.h says what a setting
/// that is left out comes to.
struct Software {
  Framework framework;
  /// The newest, if left out.
  std::optional<Month> released;
  cluster::Precision precision = cluster::Precision::Bf16;
  std::optional<Fp8Recipe> fp8_recipe;
  AttentionKernel attention = AttentionKernel::Flash;
  /// Off, the framework's optional overlaps of communication are not used.
  bool overlap = true;
  // Each of these two wins over that.
  std::optional<bool> tp_overlap;
  std::optional<bool> ep_overlap;
  std::optional<ContextComm> cp_comm;
  std::optional<bool> cuda_graphs;
  std::optional<bool> compile;
  std::optional<bool> fused_loss;
  std::optional<bool> grouped_gemm;
  std::optional<bool> permute_fusion;
  Selective selective = Selective::AsNeeded;
  /// In the place of `selective`.
  std::vector<Module> recompute_modules;
  Method method = Method::Full;
  int lora_rank = 16;
  /// Names of projections; empty for all.
  std::vector<std::string> lora_targets;
  Routing routing = Routing::Dropless;
  /// The framework's own, if left out.
  std::optional<Dispatch> dispatch;
  /// The busiest expert rank's routed tokens over the mean, if it is known.
  std::optional<double> routing_skew;
  Optimizer optimizer = Optimizer::AdamW;
  /// The framework's own, if left out.
  std::optional<StatePrecision> state_precision;
  std::optional<cluster::Precision> gradient_precision;
  /// The logits of a micro-batch exist in this many parts, one at a time.
  std::optional<int> loss_chunks;
  /// Read from storage for each token.
  Bytes token_size{4};

  /// No later than the newest runs in the fit.
  Month release() const {
    const Month newest = framework.libraries.ageing.newest;
    return std::min(newest, released.value_or(framework.released.value_or(newest)));
  }
  /// Whether this release is as new as one of `Since`.
  bool has(Month Since::*feature) const { return !released || *released >= framework.since.*feature; }
  int logit_chunks() const { return loss_chunks.value_or(has(&Since::loss_chunks) ? framework.design.loss_chunks : 1); }
};

/// Refuses a precision that the framework or the accelerator lacks; without one, takes the first that both have.
cluster::Precision choose_precision(const Framework& framework, const cluster::Accelerator& accelerator,
                                    std::optional<cluster::Precision> wanted);

/// Of the arithmetic that this software really uses.
FlopRate peak_rate(const Software& software, const cluster::Accelerator& accelerator);

/// For each parameter that is trained, with the software's settings applied to the framework's figures.
StateBytes state_bytes(const Software& software);

}  // namespace caravan::framework
