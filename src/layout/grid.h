#pragma once

#include <vector>

#include "base/ids.h"
#include "cluster/collectives.h"
#include "layout/layout.h"

namespace caravan::layout {

/// Places a layout on consecutive ranks, as Megatron-LM does. From the inside out the axes are tensor, context, data
/// and pipeline; for the experts they are expert-tensor, expert, expert-data and the same pipeline. `Order::DataLast`
/// swaps the last two, for layouts in which both kinds of data parallelism are the same.
class Grid {
 public:
  Grid(const Layout& layout, const Job& job)
      : tp_(layout.tp),
        cp_(layout.cp),
        ep_(layout.ep),
        etp_(layout.etp),
        pp_(layout.pp),
        stage_(job.gpus / layout.pp),
        replicas_(layout.replicas(job)),
        between_(layout.order == Order::DataLast ? layout.pp : 1) {}

  cluster::GroupShape tensor() const { return {tp_, 1}; }
  cluster::GroupShape context() const { return {cp_, tp_}; }
  /// The ranks that hold the same dense weights, context-parallel ones included.
  cluster::GroupShape data() const { return {stage_ / tp_, tp_ * between_}; }
  cluster::GroupShape expert_tensor() const { return {etp_, 1}; }
  /// The ranks that hold one whole set of experts between them.
  cluster::GroupShape expert() const { return {ep_, etp_}; }
  /// The same with every slice of those experts.
  cluster::GroupShape expert_slices() const { return {ep_ * etp_, 1}; }
  /// The ranks that hold the same layers, if the pipeline comes last.
  cluster::GroupShape stage() const { return {stage_, 1}; }
  /// The ranks that hold the same experts.
  cluster::GroupShape expert_data() const { return {stage_ / ep_ / etp_, ep_ * etp_ * between_}; }
  /// Of the ranks that hold the same weights, those that ZeRO shards them over; and those that hold the same shard.
  cluster::GroupShape shards(cluster::GroupShape copies) const { return {copies.size / replicas_, copies.stride}; }
  cluster::GroupShape replicas() const { return {replicas_, stage_ / replicas_}; }
  cluster::GroupShape pipeline() const { return {pp_, between_ > 1 ? tp_ : stage_}; }

 private:
  int tp_;
  int cp_;
  int ep_;
  int etp_;
  int pp_;
  int stage_;
  int replicas_;
  /// How many pipeline ranks lie between two copies of a weight.
  int between_;
};

/// Where `rank` stands in its group.
inline int position(cluster::GroupShape group, Rank rank) { return rank.value() / group.stride % group.size; }

/// The member at position `index` of the group that `rank` belongs to.
inline Rank member(cluster::GroupShape group, Rank rank, int index) {
  return Rank(rank.value() + (index - position(group, rank)) * group.stride);
}

inline std::vector<Rank> members(cluster::GroupShape group, Rank rank) {
  std::vector<Rank> ranks(group.size);
  for (int i = 0; i < group.size; ++i) ranks[i] = member(group, rank, i);
  return ranks;
}

}  // namespace caravan::layout
