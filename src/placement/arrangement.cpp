#include "placement/arrangement.h"

#include <cmath>
#include <numeric>

namespace caravan::placement {
namespace {

constexpr double kTotalUnits = 1U << 30U;

/// Appends `experts` to `list`, each at the index that it has in `before` if that is among the new ones.
void append_in_place(std::vector<ExpertId>& list, std::span<const int> experts, const std::vector<ExpertId>& before) {
  const ExpertId gap(Arrangement::kEmpty);
  const auto first = std::ssize(list);
  list.resize(first + std::ssize(experts) - std::ranges::count(experts, Arrangement::kEmpty), gap);
  std::vector<ExpertId> arrivals;
  for (const int expert : experts) {
    if (expert == Arrangement::kEmpty) continue;
    const auto place = std::ranges::find(before, ExpertId(expert)) - before.begin();
    if (place >= first && place < std::min(std::ssize(list), std::ssize(before))) {
      list[place] = ExpertId(expert);
    } else {
      arrivals.emplace_back(expert);
    }
  }
  for (const ExpertId expert : arrivals) *std::ranges::find(list, gap) = expert;
}

}  // namespace

Arrangement::Arrangement(const Placement& start, std::span<const double> loads, const ChangePenalties& penalties)
    : start_(start),
      width_(start.slots_per_member()),
      owned_(start.owned_per_member()),
      total_(std::accumulate(loads.begin(), loads.end(), 0.0)),
      // Even a free move must gain more than rounding can, so of two equal placements the nearer one wins.
      move_penalty_(std::max<Units>(in_units(penalties.move), width_ + 1)),
      copy_penalty_(in_units(penalties.copy)),
      table_(start.slots(), kEmpty),
      shares_(loads.size()),
      member_loads_(start.members()),
      revisions_(start.members()),
      holders_(loads.size()),
      holds_(loads.size() * start.members()),
      held_(holds_) {
  for (const double load : loads) loads_.push_back(in_units(load));
  for (int member = 0; member < members(); ++member) {
    int slot = member * width_;
    for (const ExpertId expert : start.experts_of(member)) {
      held_[cell(member, expert.value())] = 1;
      fill(slot++, expert.value());
    }
  }
}

Arrangement::Units Arrangement::in_units(double load) const {
  // A penalty far above the whole load forbids as much as an infinite one.
  return std::llround(std::clamp(load / total_, 0.0, 1024.0) * kTotalUnits);
}

void Arrangement::spread(int expert, int sign) {
  if (holders_[expert].empty()) return;
  shares_[expert] = share_with(expert, 0);
  for (const int member : holders_[expert]) {
    member_loads_[member] += sign * shares_[expert];
    ++revisions_[member];
  }
}

void Arrangement::vacate(int slot) {
  const int expert = table_[slot];
  if (expert == kEmpty) return;
  const int member = member_of(slot);
  spread(expert, -1);
  std::erase(holders_[expert], member);
  spread(expert, 1);
  holds_[cell(member, expert)] = 0;
  penalty_ -= arrival_penalty(member, expert) + (is_redundant(slot) ? copy_penalty_ : 0);
  table_[slot] = kEmpty;
}

void Arrangement::fill(int slot, int expert) {
  if (expert == kEmpty) return;
  const int member = member_of(slot);
  spread(expert, -1);
  holders_[expert].push_back(member);
  spread(expert, 1);
  holds_[cell(member, expert)] = 1;
  penalty_ += arrival_penalty(member, expert) + (is_redundant(slot) ? copy_penalty_ : 0);
  table_[slot] = expert;
}

void Arrangement::swap(int slot, int other) {
  const int leaving = table_[slot];
  const int coming = table_[other];
  vacate(other);
  put(slot, coming);
  fill(other, leaving);
}

void Arrangement::put(int slot, int expert) {
  vacate(slot);
  fill(slot, expert);
}

void Arrangement::restore(const std::vector<int>& table) {
  for (int slot = 0; slot < std::ssize(table); ++slot) {
    if (table_[slot] != table[slot]) vacate(slot);
  }
  for (int slot = 0; slot < std::ssize(table); ++slot) {
    if (table_[slot] != table[slot]) fill(slot, table[slot]);
  }
}

Placement Arrangement::placement() const {
  std::vector<std::vector<ExpertId>> lists(members());
  for (int member = 0; member < members(); ++member) {
    const auto slots = std::span(table_).subspan(static_cast<std::size_t>(member) * width_, width_);
    append_in_place(lists[member], slots.first(owned_), start_.experts_of(member));
    append_in_place(lists[member], slots.subspan(owned_), start_.experts_of(member));
  }
  return {std::move(lists), start_.experts(), start_.redundant_per_member()};
}

}  // namespace caravan::placement
