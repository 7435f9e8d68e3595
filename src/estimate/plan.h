#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "base/units.h"
#include "layout/layout.h"
#include "schedule/phases.h"

namespace caravan::estimate {

/// The peak memory of one GPU of a pipeline rank.
struct StageMemory {
  Bytes weights;
  Bytes gradients;
  Bytes optimizer;
  /// Saved for the backward pass, over all micro-batches in flight.
  Bytes activations;
  /// With their copies and gradient, at the peak of the loss.
  Bytes logits;
  /// Lives within one pass, beyond the logits: gradients of activations, a recomputed layer.
  Bytes workspace;
  /// Whole weights and gradients that ZeRO holds for a while beside its shards.
  Bytes gathered;
  /// For communication.
  Bytes buffers;
  /// Held by the allocator but not in use.
  Bytes slack;
  /// Held outside the allocator.
  Bytes runtime;
  /// Offloaded to the host; not part of any sum below.
  Bytes host;

  Bytes state() const { return weights + gradients + optimizer; }
  Bytes allocated() const { return state() + activations + logits + workspace + gathered + buffers; }
  Bytes reserved() const { return allocated() + slack; }
  Bytes total() const { return reserved() + runtime; }
};

struct Stage {
  int layers = 0;
  /// The most passes whose activations it holds at once, counting each chunk's apart.
  int in_flight = 0;
  StageMemory memory;
};

/// How uneven routing bears on memory. A skew is the busiest expert rank's routed tokens over the mean.
struct RoutingMargin {
  /// What each rank's experts get of one micro-batch under even routing.
  double routed_tokens = 0;
  double assumed_skew = 1;
  /// If every token chose the same rank's experts.
  double worst_skew = 1;
  /// The skew, in every layer at once, at which the plan stops fitting; nothing if even the worst fits.
  std::optional<double> skew_limit;
};

/// A layout with its predicted cost.
struct Plan {
  layout::Job job;
  layout::Layout layout;
  /// In the order of the model.
  std::vector<int> layers_per_chunk;
  /// Selective recomputation takes in whole feed-forward blocks, because less would not fit.
  bool recomputes_feed_forward = false;
  /// One for each pipeline rank.
  std::vector<Stage> stages;
  Seconds step_time;
  /// Four of five real runs should lie between these.
  Seconds fastest_likely;
  Seconds slowest_likely;
  /// The mean over the pipeline ranks. They sum to the step time.
  schedule::PhaseTimes phases;
  double tokens_per_s = 0;
  /// Of one GPU, in causal model FLOPs without recomputation; and that over the dense peak of the precision.
  FlopRate flop_rate;
  double mfu = 0;
  /// What the fullest GPU has to spare; negative if it has too little.
  Bytes headroom;
  /// The least of that with which the plan counts as fitting.
  Bytes kept_free;
  /// The same for a GPU's share of its host's memory.
  Bytes host_headroom;
  /// For a model with experts.
  std::optional<RoutingMargin> routing;

  /// How many of each chunk's layers run their whole forward pass again.
  std::vector<int> recomputed_per_chunk() const {
    if (layout.recompute != layout::Recompute::Full) return std::vector<int>(layers_per_chunk.size());
    return layout.recomputed_per_chunk.empty() ? layers_per_chunk : layout.recomputed_per_chunk;
  }

  double tokens_per_gpu_per_s() const { return tokens_per_s / job.gpus; }
  bool fits() const { return headroom >= kept_free && host_headroom >= Bytes(0); }
  /// How much memory is missing, on the GPU and the host together.
  Bytes shortfall() const { return std::max(Bytes(0), kept_free - headroom) - std::min(host_headroom, Bytes(0)); }
  /// The largest value of `figure` over the stages.
  Bytes peak(Bytes (StageMemory::*figure)() const) const {
    Bytes most;
    for (const Stage& stage : stages) most = std::max(most, (stage.memory.*figure)());
    return most;
  }
};

/// All operations of one name, over the whole model, for one micro-batch on one GPU.
struct OperationCost {
  std::string_view name;
  bool routed = false;
  /// Forward and backward, with the communication that it causes, before recomputation and overlap between layers.
  Seconds time;
  Bytes saved;
};

}  // namespace caravan::estimate
