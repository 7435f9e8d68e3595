#include "placement/rebalance.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "placement/arrangement.h"
#include "placement/descent.h"

namespace caravan::placement {
namespace {

using Units = Arrangement::Units;

// In the units of Descent::work. The first descent may run long; the further ones share the smaller budget.
constexpr std::int64_t kMaxWork = 40'000'000;
constexpr std::int64_t kWorkPerExpert = 3'000;
constexpr std::int64_t kMinWork = 100'000;
constexpr std::int64_t kMaxFurtherWork = 4'000'000;
constexpr int kMinRounds = 2;
constexpr int kMaxRounds = 400;

double sum(std::span<const double> loads) { return std::accumulate(loads.begin(), loads.end(), 0.0); }

double busiest(const Placement& placement, std::span<const double> loads) {
  return std::ranges::max(member_loads(placement, loads));
}

int copies(const Placement& placement) {
  int held = 0;
  for (int member = 0; member < placement.members(); ++member) held += std::ssize(placement.experts_of(member));
  return held - placement.experts();
}

/// No placement's busiest member carries less.
double lower_bound(const Placement& placement, std::span<const double> loads) {
  const double mean = sum(loads) / placement.members();
  if (placement.redundant_per_member() > 0) return mean;
  // The hottest expert cannot be split, and at best shares a member with the coldest ones.
  std::vector<double> coldest(placement.owned_per_member() - 1);
  std::ranges::partial_sort_copy(loads, coldest);
  return std::max(mean, std::ranges::max(loads) + sum(coldest));
}

/// Iterated local search. Each round disturbs a placement, and descends from it toward another target; the cheapest
/// placement that any descent passes through is kept.
class Search {
 public:
  Search(const Placement& current, std::span<const double> loads, const ChangePenalties& penalties, double bound)
      : now_(current, loads, penalties), descent_(now_), bound_(now_.in_units(bound)), first_(now_.table()) {
    keep();
  }

  Placement run() {
    tidy();
    descent_.aim_at(bound_);
    descend();
    if (now_.copy_penalty() > 0 && copies(now_.start()) > 0) start_without_copies();
    tidy();
    const std::int64_t budget = std::clamp(kWorkPerExpert * now_.start().experts(), kMinWork, kMaxFurtherWork);
    const std::int64_t end = std::max(budget, std::min(kMaxFurtherWork, 2 * descent_.work()));
    for (int round = 0; round < kMaxRounds && can_gain(); ++round) {
      if (descent_.work() >= (round < kMinRounds ? kMaxWork : end)) break;
      const Units cost = best_cost_;
      // A higher target is met with fewer moves.
      descent_.aim_at(bound_ + (best_busiest_ - bound_) * (round < 2 ? round : draw(5)) / 4);
      disturb(round);
      descend();
      descent_.lift_cap();
      if (best_cost_ < cost) tidy();
    }
    now_.restore(best_);
    return now_.placement();
  }

 private:
  bool can_gain() const { return best_cost_ > bound_ + now_.move_penalty(); }
  /// The standard fixes the engine's numbers, but not those of its distributions.
  int draw(int choices) { return static_cast<int>(random_() % choices); }

  int busiest_member() const { return static_cast<int>(std::ranges::max_element(now_.loads()) - now_.loads().begin()); }

  void keep() {
    best_ = now_.table();
    best_busiest_ = now_.busiest();
    best_cost_ = now_.cost();
  }

  void keep_if_best() {
    if (now_.cost() < best_cost_) keep();
  }

  /// Relieves the busiest member that is above the target and not stuck, until none is left.
  void descend() {
    const Units target = descent_.target();
    keep_if_best();
    // The load at which each member was found stuck. It gets another turn when that changes.
    std::vector<Units> stuck_at(now_.members(), -1);
    const std::vector<Units>& loads = now_.loads();
    while (descent_.work() < kMaxWork) {
      int next = -1;
      for (int member = 0; member < now_.members(); ++member) {
        if (loads[member] > (next < 0 ? target : loads[next]) && loads[member] != stuck_at[member]) next = member;
      }
      if (next < 0) break;
      if (descent_.relieve(next)) {
        keep_if_best();
        stuck_at[busiest_member()] = -1;
      } else {
        stuck_at[next] = loads[next];
      }
    }
  }

  /// Copies that offset each other can only go together.
  void start_without_copies() {
    now_.restore(first_);
    for (int slot = 0; slot < std::ssize(first_); ++slot) {
      if (now_.is_redundant(slot)) now_.put(slot, Arrangement::kEmpty);
    }
    descend();
  }

  /// Rids the best placement of the moves and copies that it can do without.
  void tidy() {
    now_.restore(best_);
    for (bool changed = true; changed;) {
      changed = false;
      descent_.aim_at(now_.busiest());
      for (int slot = 0; slot < std::ssize(best_); ++slot) {
        if (!descent_.take_back(slot)) continue;
        changed = true;
        keep_if_best();
        descent_.aim_at(now_.busiest());
      }
    }
  }

  /// No descent copies an expert that nearly fills a member once the others are level, since half of it overloads any
  /// of them. So some rounds force copies first. Some start afresh, to forget the moves of earlier ones.
  void disturb(int round) {
    const bool afresh = round % 8 == 1;
    now_.restore(afresh ? first_ : best_);
    if (now_.width() > now_.owned() && (afresh || round % 4 == 0)) {
      const auto slots =
          std::span(now_.table()).subspan(static_cast<std::size_t>(busiest_member()) * now_.width(), now_.width());
      const int heaviest = std::ranges::max(slots, {}, [&](int expert) { return now_.share(expert); });
      const Units cap = afresh ? bound_ * (round == 1 ? 6 : 4 + draw(6)) / 8 : now_.share(heaviest) - 1;
      descent_.cap_shares(std::max(cap, bound_ / 3), kMaxWork);
    }
    if (round < 2) return;
    for (int kicks = draw(3); kicks >= 0; --kicks) kick();
  }

  /// A random change, whether or not it pays. Half of them take an expert of the busiest member.
  void kick() {
    const int member = draw(2) == 0 ? busiest_member() : draw(now_.members());
    const int slot = member * now_.width() + draw(now_.owned());
    const int other = draw(now_.start().slots());
    const int expert = now_.table()[slot];
    const bool there = now_.holds(now_.member_of(other), expert);
    if (now_.is_redundant(other)) {
      now_.put(other, there ? Arrangement::kEmpty : expert);
    } else if (!there && !now_.holds(member, now_.table()[other])) {
      now_.swap(slot, other);
    }
  }

  Arrangement now_;
  Descent descent_;
  Units bound_;
  std::vector<int> first_;
  std::vector<int> best_;
  Units best_busiest_ = 0;
  Units best_cost_ = 0;
  std::minstd_rand random_;
};

}  // namespace

std::vector<double> member_loads(const Placement& placement, std::span<const double> loads) {
  std::vector<double> result(placement.members());
  for (int member = 0; member < placement.members(); ++member) {
    for (const ExpertId expert : placement.experts_of(member)) {
      result[member] += loads[expert.index()] / static_cast<double>(placement.slots_of(expert).size());
    }
  }
  return result;
}

double imbalance(const Placement& placement, std::span<const double> loads) {
  const double total = sum(loads);
  return total > 0 ? busiest(placement, loads) / total * placement.members() : 1;
}

int experts_moved(const Placement& before, const Placement& after) {
  int moved = 0;
  for (int member = 0; member < after.members(); ++member) {
    const auto is_here = [&](int slot) { return slot / before.slots_per_member() == member; };
    for (const ExpertId expert : after.experts_of(member)) {
      if (std::ranges::none_of(before.slots_of(expert), is_here)) ++moved;
    }
  }
  return moved;
}

Placement rebalance(const Placement& current, std::span<const double> loads, const ChangePenalties& penalties) {
  const double total = sum(loads);
  if (!std::isfinite(total) || total < 0) return current;
  if (total == 0) {
    // Copies share nothing, so they go if they cost anything.
    if (penalties.copy <= 0) return current;
    std::vector<std::vector<ExpertId>> lists;
    for (int member = 0; member < current.members(); ++member) {
      lists.push_back(current.experts_of(member));
      lists.back().resize(current.owned_per_member());
    }
    return {std::move(lists), current.experts(), current.redundant_per_member()};
  }

  const double bound = lower_bound(current, loads);
  const double before = busiest(current, loads);
  // A swap is two moves. Only dropping a copy is free.
  const double cheapest =
      penalties.move + std::min(penalties.move, current.redundant_per_member() > 0 ? penalties.copy : total);
  if (copies(current) == 0 && before - bound <= cheapest) return current;

  Placement found = Search(current, loads, penalties, bound).run();
  // The search rounds, so the exact loads have the last word.
  double gain = before - busiest(found, loads);
  if (const int moved = experts_moved(current, found)) gain = std::fma(-penalties.move, moved, gain);
  if (const int added = copies(found) - copies(current)) gain = std::fma(-penalties.copy, added, gain);
  return gain > total * 1e-12 ? found : current;
}

}  // namespace caravan::placement
