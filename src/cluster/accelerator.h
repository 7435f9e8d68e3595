#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/month.h"
#include "base/units.h"

namespace caravan::cluster {

enum class Precision { Bf16, Fp16, Fp8, Fp32, Nvfp4 };
constexpr auto names(Precision /*tag*/) {
  return std::to_array<std::string_view>({"bf16", "fp16", "fp8", "fp32", "nvfp4"});
}

/// NVFP4 has a scale of one byte for every 16 values.
constexpr Bytes value_size(Precision precision) {
  constexpr double kSizes[] = {2, 2, 1, 4, 0.5 + 1.0 / 16};
  return Bytes(kSizes[static_cast<int>(precision)]);
}

/// Training in these uses them only for the operands of large GEMMs, and bf16 for the rest.
constexpr bool is_quantized(Precision precision) {
  return precision == Precision::Fp8 || precision == Precision::Nvfp4;
}
constexpr Precision outside_gemms(Precision precision) { return is_quantized(precision) ? Precision::Bf16 : precision; }

enum class DeviceKind { Gpu, Cpu };
constexpr auto names(DeviceKind /*tag*/) { return std::to_array<std::string_view>({"gpu", "cpu"}); }

/// `count` GEMMs of an m x k and a k x n matrix, launched as one kernel.
struct GemmShape {
  double m = 0;
  double n = 0;
  double k = 0;
  double count = 1;

  Flops flops() const { return Flops(2 * m * n * k * count); }
};

/// Efficiency as a function of shape. Each term is work that a GEMM costs beyond its own multiply-adds.
struct GemmCurve {
  /// The share of the peak that the largest GEMMs reach.
  double efficiency = 0.8;
  /// Outputs' worth of tiles that stand idle in the last wave.
  double fill = 0;
  /// Rows added to m and to n by loading, packing and padding the operands.
  double edge = 0;
  /// Steps added to k by filling the pipeline and writing the result.
  double depth = 0;
  /// The share of that speed which lasts through a run, once power and heat hold the clock down.
  double sustained = 1;
  /// The efficiency in fp8 and in NVFP4, over that in 16 bits.
  double fp8 = 0.8;
  double nvfp4 = 0.65;
};

struct AttentionCurve {
  /// The share of the peak that causal attention reaches on long sequences, counting unmasked work only.
  double efficiency = 0.5;
  /// The sequence length at which it reaches half of that.
  double half_length = 0;
  /// The softmax costs each score as much as this many more values in a head would. Efficiency is given at 128.
  double softmax_width = 0;
  /// The speed of a kernel that is not written for this chip, such as FlashAttention-2 on Hopper, over the best.
  double portable = 1;
};

/// What one rank computes on: a GPU as the driver shows it, or a rank's share of a CPU.
struct Accelerator {
  std::string name;
  DeviceKind kind = DeviceKind::Gpu;
  /// CUDA's, such as 9.0 for Hopper; 0 for other makers' chips, or if it is not known.
  double compute_capability = 0;
  /// When software for its architecture began; kernels go on getting faster for a while after that.
  std::optional<Month> introduced;
  Bytes memory;
  /// Held outside the tensor allocator: the driver's context, communication buffers, code.
  Bytes runtime_overhead;
  Bandwidth memory_bandwidth;
  /// The share of that bandwidth which memory-bound kernels reach.
  double memory_efficiency = 0.8;
  /// The least time that a kernel takes.
  Seconds launch;
  /// Dense, without sparsity.
  std::map<Precision, FlopRate> peak;
  /// On a chip whose fp32 peak is that of TF32: the rate of fp32 proper.
  std::optional<FlopRate> fp32_without_tf32;
  /// PyTorch multiplies all experts' tokens in one kernel there, in bf16.
  bool grouped_gemm = false;
  GemmCurve gemm;
  AttentionCurve attention;
  /// To and from the host's memory, while every GPU of the node does the same.
  Bandwidth host_link{12e9};
  /// How fast its hosts issue work, against a DGX H100.
  double host_speed = 1;
  /// Published runs or a probe stand behind its speed.
  bool backed = false;

  /// "GPU" or "rank"
  std::string_view noun() const { return kind == DeviceKind::Gpu ? "GPU" : "rank"; }

  /// By the name of its line, Instinct.
  bool is_amd() const { return name.starts_with("MI"); }
  /// Of data centres; the Blackwell of workstations is 12.0.
  bool is_hopper() const { return compute_capability >= 9 && compute_capability < 10; }
  bool is_blackwell() const { return compute_capability >= 10 && compute_capability < 12; }

  Seconds gemm_time(const GemmShape& shape, Precision precision) const;
  /// For `flops` of attention in which a query meets `keys` keys on average, with heads of `width`.
  Seconds attention_time(Flops flops, double keys, double width, Precision precision, bool native = true) const;
  /// For one kernel that reads and writes `traffic` in all.
  Seconds memory_time(Bytes traffic) const;
};

}  // namespace caravan::cluster
