#include "runtime/comm/all_to_all.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/math.h"
#include "runtime/comm/direct.h"

namespace caravan::comm {
namespace {

using alltoall::Algorithm;

int class_of(std::size_t block) { return static_cast<int>(std::bit_width(block)); }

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

AllToAll::AllToAll(Group group, alltoall::Seats seats, Options options)
    : group_(std::move(group)), seats_(std::move(seats)), options_(options) {}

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
  for (const Claim& claim : group_.collect(own)) {
    all.sent += claim.sent;
    all.balance += claim.balance + (claim.equal != own.equal ? 1 : 0);
    all.withheld |= claim.withheld;
  }
  if (all.balance != 0) {
    throw RunError("the counts of an all-to-all differ: some rank expects other sizes than its peers send");
  }
  return {class_of(all.sent / group_.size() / group_.size()), all.withheld != 0};
}

alltoall::Race& AllToAll::race_for(const Parts& parts, int size_class, bool with_vendor) {
  const std::pair key{parts.equal, size_class};
  if (const auto known = races_.find(key); known != races_.end()) return known->second;
  std::vector<Algorithm> all = alltoall::candidates(seats_, Bytes(std::ldexp(1, size_class - 1)));
  if (with_vendor) all.insert(all.begin(), Algorithm::Vendor);
  return races_.emplace(key, alltoall::Race(all)).first->second;
}

Algorithm AllToAll::run(Algorithm algorithm, const Parts& parts, const Vendor& vendor) {
  if (relays(algorithm)) {
    if (!relays_.contains(algorithm)) relays_.try_emplace(algorithm, group_, alltoall::HopPlan(algorithm, seats_));
    if (relays_.at(algorithm).exchange(parts)) return algorithm;
  }
  if (algorithm == Algorithm::Direct && exchange_directly(group_, parts)) return algorithm;
  if (algorithm == Algorithm::Pairwise && exchange_pairwise(group_, parts)) return algorithm;
  if (!vendor) throw RunError("this transport has no all-to-all of its own");
  vendor(parts);
  return Algorithm::Vendor;
}

Algorithm AllToAll::tune(alltoall::Race& race, int batch, const Parts& parts, const Vendor& vendor) {
  // Comparing the times also lines the members up for the next trial, as agreeing did for the first.
  Algorithm used{};
  Seconds spent;
  do {
    const Seconds start = group_.transport().now();
    for (int i = 0; i < batch; ++i) used = run(race.next(), parts, vendor);
    const Seconds slowest = std::ranges::max(group_.collect(group_.transport().now() - start));
    race.record(slowest / batch);
    spent += 2 * slowest;
  } while (!race.decided() && spent < options_.tuning);
  return used;
}

void AllToAll::drop_losing_relays() {
  std::erase_if(relays_, [&](const auto& relay) {
    return std::ranges::none_of(races_, [&](const auto& race) { return race.second.next() == relay.first; });
  });
}

Algorithm AllToAll::exchange(const Parts& parts, const Vendor& vendor) {
  constexpr int kLongestHabit = 30;
  const int own_class = parts.equal ? class_of(parts.out.front().size()) : -1;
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
  if (const auto known = races_.find({true, own_class}); known != races_.end() && known->second.decided()) {
    return follow(known->second.next());
  }

  const auto [size_class, withheld] = agree(parts);
  if (withheld) {
    habit.renew(Algorithm::Vendor, kLongestHabit);
    return run(Algorithm::Vendor, parts, vendor);
  }
  const std::pair key{parts.equal, size_class};
  if (options_.algorithm) races_.try_emplace(key, std::vector{*options_.algorithm});
  alltoall::Race& race = race_for(parts, size_class, static_cast<bool>(vendor));
  if (!race.decided()) {
    habit = {};
    // One short call would be timed mostly by how unevenly the members started it.
    const bool brief = options_.tuning > Seconds(0) && std::ldexp(group_.size(), size_class) <= 1 << 16;
    const Algorithm used = tune(race, brief ? 4 : 1, parts, vendor);
    settled_ = race.decided();
    if (settled_) drop_losing_relays();
    return used;
  }
  // A plan of one hop skips empty blocks, so it would notice neither a withheld block nor every wrong count.
  const bool checks_itself = relays(race.next()) || race.next() == Algorithm::Vendor;
  if (!parts.equal) habit.renew(race.next(), checks_itself ? kLongestHabit : 0);
  return run(race.next(), parts, vendor);
}

}  // namespace caravan::comm
