#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace caravan::layout {

inline constexpr int kMaxGlobalBatch = 1 << 24;

enum class Recompute { None, Selective, Full };
constexpr auto names(Recompute /*tag*/) { return std::to_array<std::string_view>({"none", "selective", "full"}); }

/// The work of one optimizer step, and the GPUs that share it.
struct Job {
  int gpus = 1;
  int seq = 0;
  /// In sequences.
  int global_batch = 0;

  std::int64_t tokens_per_step() const { return std::int64_t{seq} * global_batch; }
};

/// How a job is spread over its GPUs. Data parallelism is what remains; experts fold over the data-parallel ranks.
struct Layout {
  int pp = 1;
  int ep = 1;
  /// In sequences.
  int micro_batch = 1;
  int zero = 0;
  Recompute recompute = Recompute::None;

  int dp(const Job& job) const { return job.gpus / pp; }
  /// How many one data-parallel rank works through in a step.
  int micro_batches(const Job& job) const { return job.global_batch / dp(job) / micro_batch; }
  bool operator==(const Layout&) const = default;
};

/// The parts of a layout that the user has fixed.
struct LayoutChoices {
  std::optional<int> pp;
  std::optional<int> ep;
  std::optional<int> micro_batch;
  std::optional<int> zero;
  std::optional<Recompute> recompute;

  bool operator==(const LayoutChoices&) const = default;
  /// With the defaults for what is left out.
  Layout completed() const;
};

/// "PP2 x EP4 x DP8, micro-batch 1, ZeRO-1, no recomputation"
std::string describe(const Layout& layout, const Job& job);

/// The flags that ask for this layout.
std::string as_flags(const Layout& layout);

struct LayerRange {
  int first = 0;
  int count = 0;
  int end() const { return first + count; }
};

/// Deals the layers to the stages as evenly as can be. The first and last stage, which also hold the embedding and
/// the loss, are the last to get an extra one.
std::vector<LayerRange> split_layers(int layers, int stages);

}  // namespace caravan::layout
