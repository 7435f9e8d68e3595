#pragma once

#include <vector>

#include "base/ids.h"
#include "cluster/collectives.h"
#include "layout/layout.h"

namespace caravan::layout {

/// Places a layout on consecutive ranks. From the inside out the axes are expert, expert-data and pipeline, so
/// that the all-to-all, which moves the most, gets the fastest links.
class Grid {
 public:
  Grid(const Layout& layout, const Job& job) : pp_(layout.pp), ep_(layout.ep), dp_(layout.dp(job)) {}

  /// The ranks that hold the same dense weights.
  cluster::GroupShape data() const { return {dp_, 1}; }
  /// The ranks that hold one whole set of experts between them.
  cluster::GroupShape expert() const { return {ep_, 1}; }
  /// The ranks that hold the same experts.
  cluster::GroupShape expert_data() const { return {dp_ / ep_, ep_}; }
  cluster::GroupShape pipeline() const { return {pp_, dp_}; }

 private:
  int pp_;
  int ep_;
  int dp_;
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
