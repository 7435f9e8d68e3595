#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/partial.h"

namespace caravan::layout {

inline constexpr int kMaxGlobalBatch = 1 << 24;

enum class Recompute { None, Selective, Full };
constexpr auto names(Recompute /*tag*/) { return std::to_array<std::string_view>({"none", "selective", "full"}); }

enum class Offload { None, Optimizer, Activations, All };
constexpr auto names(Offload /*tag*/) {
  return std::to_array<std::string_view>({"none", "optimizer", "activations", "all"});
}

enum class ScheduleKind { GPipe, OneFOneB, Interleaved, ZbH1, ZbV, DualPipeV };
constexpr auto names(ScheduleKind /*tag*/) {
  return std::to_array<std::string_view>({"gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"});
}

/// The model runs down the ranks and back up, so each has two chunks.
constexpr bool is_v_shaped(ScheduleKind kind) { return kind == ScheduleKind::ZbV || kind == ScheduleKind::DualPipeV; }
/// Weight gradients are computed apart from input gradients, to fill the pipeline's bubbles.
constexpr bool splits_backward(ScheduleKind kind) { return kind == ScheduleKind::ZbH1 || is_v_shaped(kind); }

/// The order of the groups on the ranks, from the fastest links out.
enum class Order { PipelineLast, DataLast };
constexpr auto names(Order /*tag*/) { return std::to_array<std::string_view>({"tp-dp-pp", "tp-pp-dp"}); }

/// The work of one optimizer step, and the GPUs that share it.
struct Job {
  int gpus = 1;
  int seq = 0;
  /// In sequences.
  int global_batch = 0;

  std::int64_t tokens_per_step() const { return std::int64_t{seq} * global_batch; }
};

/// The global batch nearest to 4M tokens that the GPUs can share out: a multiple of their number, or else a divisor.
int default_batch(int seq, int gpus);

/// How a job is spread over its GPUs. A pipeline stage's ranks form tp x cp x dp for the dense layers, and the same
/// ranks form etp x ep x expert-dp for the experts. Both kinds of data parallelism are what remains.
struct Layout {
  int tp = 1;
  int cp = 1;
  int pp = 1;
  /// Chunks of the model on each pipeline rank.
  int vpp = 1;
  int ep = 1;
  int etp = 1;
  /// In sequences.
  int micro_batch = 1;
  int zero = 0;
  /// The data-parallel ranks over which ZeRO shards, each set being a replica of the others (HSDP); 0 for all.
  int shard_degree = 0;
  Recompute recompute = Recompute::None;
  Offload offload = Offload::None;
  /// Only ever true with tensor parallelism.
  bool sequence_parallel = false;
  ScheduleKind schedule = ScheduleKind::OneFOneB;
  Order order = Order::PipelineLast;
  /// In the order of the model; empty for the split that the framework makes by itself.
  std::vector<int> layers_per_chunk;
  /// Under full recomputation, how many of each chunk's first layers it applies to; empty for all.
  std::vector<int> recomputed_per_chunk;

  int dp(const Job& job) const { return job.gpus / pp / tp / cp; }
  int expert_dp(const Job& job) const { return job.gpus / pp / ep / etp; }
  int replicas(const Job& job) const { return shard_degree > 0 ? dp(job) / shard_degree : 1; }
  int chunks() const { return pp * vpp; }
  /// How many one data-parallel rank works through in a step.
  int micro_batches(const Job& job) const { return job.global_batch / dp(job) / micro_batch; }
  bool offloads(Offload what) const { return offload == what || offload == Offload::All; }
  auto operator<=>(const Layout&) const = default;
};

/// The parts of a layout that the user has fixed.
using LayoutChoices = Partial<Layout>;

/// With the defaults for what is left out: degrees of 1, and the framework's own ZeRO stage.
Layout completed(const LayoutChoices& choices, int default_zero);

/// "TP2 x PP4 x DP8 with EP8, micro-batch 1, ZeRO-1, no recomputation"
std::string describe(const Layout& layout, const Job& job);

/// The flags with which `estimate` gives this layout.
std::string as_flags(const Layout& layout);

}  // namespace caravan::layout
