#include "runtime/comm/all_to_all.h"

#include <algorithm>
#include <optional>

#include "alltoall/discovery.h"
#include "base/error.h"
#include "base/math.h"
#include "runtime/comm/exchange.h"

namespace caravan::comm {
namespace {

using alltoall::Algorithm;
using alltoall::SizeClass;

bool relays(Algorithm algorithm) { return hops_of(algorithm) > 1; }

/// One member's account of a call.
struct Claim {
  std::size_t sent = 0;
  /// Each block adds its hash at the sender and takes it away at the receiver, so the group's sum is 0 if all match.
  std::uint64_t balance = 0;
  std::uint32_t equal = 0;
  std::uint32_t withheld = 0;
};

}  // namespace

alltoall::Topology discover_topology(const Group& group, const cluster::Cluster* cluster) {
  const Transport& transport = group.transport();
  const alltoall::Process self{.member = group.index(),
                               .rank = transport.rank().value(),
                               .world_size = transport.size(),
                               .host = transport.host()};
  return alltoall::discover_topology(self, cluster,
                                     [&](const std::string& text) { return group.all_gather_text(text); });
}

alltoall::Topology topology_of(const alltoall::Topology& job, const std::vector<Rank>& members) {
  alltoall::Topology topology;
  topology.reserve(members.size());
  for (const Rank rank : members) topology.push_back(job.empty() ? alltoall::RankLocation{} : job[rank.index()]);
  return topology;
}

AllToAll::AllToAll(Group group, alltoall::Topology topology, Options options)
    : group_(std::move(group)), topology_(std::move(topology)), tuner_(topology_, options) {}

void AllToAll::Habit::renew(Algorithm choice, int longest) {
  // Lengths are even, so that the calls which are checked do not fall in step with a program that alternates two sizes.
  length = choice == algorithm ? std::min(2 * length + 2, longest) : 0;
  algorithm = choice;
  left = length;
}

AllToAll::Agreement AllToAll::agree(const Parts& parts) const {
  Claim own{.equal = parts.equal ? 1U : 0U, .withheld = parts.withheld ? 1U : 0U};
  for (int peer = 0; peer < group_.size(); ++peer) {
    own.sent += parts.out[peer].size();
    own.balance += mix(mix(mix(0, group_.index()), peer), parts.out[peer].size()) -
                   mix(mix(mix(0, peer), group_.index()), parts.in[peer].size());
  }
  Claim all;
  for (const Claim& claim : group_.all_gather_value(own)) {
    all.sent += claim.sent;
    all.balance += claim.balance + (claim.equal != own.equal ? 1 : 0);
    all.withheld |= claim.withheld;
  }
  if (all.balance != 0) {
    throw RunError("the counts of an all-to-all differ: some rank expects other sizes than its peers send");
  }
  return {SizeClass::of(all.sent / group_.size() / group_.size(), parts.equal), all.withheld != 0};
}

Algorithm AllToAll::run(Algorithm algorithm, const Parts& parts, const Vendor& vendor) {
  if (relays(algorithm)) {
    if (!relays_.contains(algorithm)) relays_.try_emplace(algorithm, group_, alltoall::HopPlan(algorithm, topology_));
    if (relays_.at(algorithm).exchange(parts)) return algorithm;
  }
  if (algorithm == Algorithm::Direct && exchange_directly(group_, parts)) return algorithm;
  if (algorithm == Algorithm::Pairwise && exchange_pairwise(group_, parts)) return algorithm;
  if (!vendor) throw RunError("this transport has no all-to-all of its own");
  vendor(parts);
  return Algorithm::Vendor;
}

Algorithm AllToAll::exchange(const Parts& parts, const Vendor& vendor) {
  constexpr int kLongestHabit = 30;
  const int own_class = parts.equal ? SizeClass::of(parts.out.front().size(), true).bits : -1;
  Habit& habit = habits_[own_class];
  const auto follow = [&](Algorithm algorithm) {
    const Algorithm used = run(algorithm, parts, vendor);
    if (used != algorithm) habit = {Algorithm::Vendor, kLongestHabit, kLongestHabit};
    return used;
  };
  settled_ = true;
  if (habit.left > 0) {
    --habit.left;
    return follow(habit.algorithm);
  }
  // Equal blocks need no agreement: every member knows the class, and withholding shows in the exchange itself.
  if (const auto known = tuner_.winner({.equal = true, .bits = own_class})) return follow(*known);

  const auto [size, withheld] = agree(parts);
  if (withheld) {
    habit.renew(Algorithm::Vendor, kLongestHabit);
    return run(Algorithm::Vendor, parts, vendor);
  }
  std::optional<Algorithm> tried;
  // Comparing the times also lines the members up for the next trial, as agreeing did for the first.
  const Algorithm winner = tuner_.tune(size, static_cast<bool>(vendor), [&](Algorithm algorithm, int repeats) {
    const Seconds start = group_.transport().now();
    for (int i = 0; i < repeats; ++i) tried = run(algorithm, parts, vendor);
    return std::ranges::max(group_.all_gather_value(group_.transport().now() - start));
  });
  if (tried) {
    habit = {};
    settled_ = tuner_.winner(size).has_value();
    // The losers' buffers are freed.
    if (settled_) std::erase_if(relays_, [&](const auto& relay) { return !tuner_.uses(relay.first); });
    return *tried;
  }
  // A plan of one hop skips empty blocks, so it would notice neither a withheld block nor every wrong count.
  const bool checks_itself = relays(winner) || winner == Algorithm::Vendor;
  if (!parts.equal) habit.renew(winner, checks_itself ? kLongestHabit : 0);
  return run(winner, parts, vendor);
}

}  // namespace caravan::comm
