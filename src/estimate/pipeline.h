#pragma once

#include <vector>

#include "estimate/cost.h"
#include "estimate/inventory.h"
#include "estimate/layer.h"
#include "estimate/plan.h"
#include "estimate/rank.h"
#include "estimate/replay.h"

namespace caravan::estimate {

/// What each part of the model costs under one layout.
struct PartCosts {
  Cost embedding;
  /// By kind of layer.
  std::vector<Cost> layers;
  /// Under full recomputation, the same without it, for a layout that recomputes only some layers.
  std::vector<Cost> kept_layers;
  /// With the MTP layers.
  Cost head;
  RecomputeScope recompute_scope = RecomputeScope::Nothing;
};

/// One step of a pipeline, as predicted. Each rank's spans are in order.
struct Timeline {
  /// Fewer than the step has, if that many were not wanted.
  int micro_batches = 0;
  std::vector<Span> spans;
  /// By rank: what follows its last action.
  std::vector<Update> updates;
};

/// How a plan ranks: by the memory that it lacks, then by its time. Less is better.
struct Score {
  Bytes shortfall;
  Seconds time;
  auto operator<=>(const Score&) const = default;
};

/// What one GPU's memory is over, on the device and on its host together.
Bytes shortfall(const Problem& problem, const StageMemory& memory);

/// Under any layout, of a step whose own work takes `work`: with the slowest node and the host's work between steps.
Seconds least_step_time(const Problem& problem, Seconds work);

/// The cost of one message between two pipeline ranks.
struct Message {
  /// The sender waits for this long.
  Seconds blocking;
  /// The hidden part still delays the receiver.
  Seconds delay;
};
Message pipeline_message(const Problem& problem, const layout::Layout& layout, int from, int to);

/// A schedule that limits the micro-batches in flight starts one only when an earlier one has come back. A step takes
/// at least this many such trips through all chunks and back; 0 if no such bound is known.
double round_trips(const layout::Layout& layout, int micro_batches);

/// A layout whose layers have been dealt to its ranks, but whose schedule has not been replayed.
class PipelineEstimator {
 public:
  PipelineEstimator(const Problem& problem, const Inventory& inventory, const layout::Layout& layout,
                    const PartCosts& parts);

  /// No more than the finished plan's score.
  Score floor() const;
  Plan finish() const;
  Timeline timeline(int most_micro_batches) const;

 private:
  void add_messages(std::vector<Cost>& chunks);
  Seconds round_trip_time() const;
  std::vector<RankOutcome> replay_step() const;
  std::optional<RoutingMargin> routing_margin(double growth) const;

  const Problem& problem_;
  const Inventory& inventory_;
  layout::Layout layout_;
  int micro_batches_;
  std::vector<int> layers_per_chunk_;
  std::vector<int> rank_of_chunk_;
  std::vector<ChunkLoad> loads_;
  std::vector<Cost> ranks_;
  /// The first and last stage's exchange of a tied embedding's gradient.
  Seconds tied_exchange_;
};

}  // namespace caravan::estimate
