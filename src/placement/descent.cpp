#include "placement/descent.h"

#include <cmath>
#include <numeric>

namespace caravan::placement {
namespace {

constexpr int kEmpty = Arrangement::kEmpty;

/// Beyond these, trying every partner and each of its experts would make the search quadratic.
constexpr int kFewMembers = 64;
constexpr int kFewSlots = 1024;
constexpr int kFewExperts = 12;

constexpr int kLightest = 32;
constexpr int kInTurn = 8;

}  // namespace

Descent::Descent(Arrangement& arrangement)
    : now_(arrangement), shelves_(now_.members()), concentrations_(now_.start().experts()) {
  choose_all_partners();
}

void Descent::choose_all_partners() {
  partners_.resize(now_.members());
  std::iota(partners_.begin(), partners_.end(), 0);
}

void Descent::choose_partners(int member) {
  if (now_.members() <= kFewMembers || now_.start().slots() <= kFewSlots) return;
  const auto lightness = [&](int each) { return std::pair(now_.loads()[each], each); };
  choose_all_partners();
  std::ranges::partial_sort(partners_, partners_.begin() + kLightest, {}, lightness);
  partners_.resize(kLightest);
  for (int i = 0; i < kInTurn; ++i) partners_.push_back(next_in_turn_ = (next_in_turn_ + 1) % now_.members());
  for (int slot = member * now_.width(); slot < (member + 1) * now_.width(); ++slot) {
    const int expert = now_.table()[slot];
    if (now_.is_foreign(member, expert))
      partners_.push_back(now_.member_of(now_.start().slots_of(ExpertId(expert))[0]));
  }
}

const Descent::Shelf& Descent::shelf_of(int member) {
  Shelf& shelf = shelves_[member];
  if (shelf.revision == now_.revision(member)) return shelf;
  shelf = {now_.revision(member)};
  for (int slot = member * now_.width(); slot < member * now_.width() + now_.owned(); ++slot) {
    const int expert = now_.table()[slot];
    if (!now_.is_foreign(member, expert) && now_.holders(expert).size() == 1 &&
        now_.start().slots_of(ExpertId(expert)).size() == 1) {
      shelf.plain.emplace_back(now_.share(expert), slot);
    } else {
      shelf.others.push_back(slot);
    }
  }
  std::ranges::sort(shelf.plain);
  work_ += std::int64_t{8} * now_.owned();
  return shelf;
}

void Descent::begin() {
  squares_ = 0;
  for (const Units load : now_.loads()) squares_ += squared_excess(load);
  work_ += now_.members();
  best_ = {};
  best_score_ = std::sqrt(static_cast<double>(squares_)) - 1;
}

void Descent::weigh(const Change& change, Units squares, Units penalty) {
  const double score = std::sqrt(static_cast<double>(squares_ + squares)) + static_cast<double>(penalty);
  if (score < best_score_) {
    best_score_ = score;
    best_ = change;
  }
}

[[gnu::flatten]] void Descent::weigh_swaps(int slot, int partner, bool only_relief) {
  const int member = now_.member_of(slot);
  const int leaving = now_.table()[slot];
  const Units here = now_.loads()[member];
  const Units there = now_.loads()[partner];
  ++work_;
  if ((only_relief && there >= here) || now_.holds(partner, leaving)) return;
  const Units leaving_penalty = now_.arrival_penalty(partner, leaving) - now_.arrival_penalty(member, leaving);
  const auto weigh_swap = [&](int other) {
    ++work_;
    const int coming = now_.table()[other];
    const Units shift = now_.share(leaving) - now_.share(coming);
    if ((only_relief && (shift <= 0 || shift >= here - there)) || now_.holds(member, coming)) return;
    weigh({.slot = slot, .other = other}, growth(here, -shift) + growth(there, shift),
          leaving_penalty + now_.arrival_penalty(member, coming) - now_.arrival_penalty(partner, coming));
  };
  const bool redundant = now_.is_redundant(slot);
  if (redundant || now_.owned() <= kFewExperts) {
    const int first = partner * now_.width() + (redundant ? now_.owned() : 0);
    const int last = partner * now_.width() + (redundant ? now_.width() : now_.owned());
    for (int other = first; other < last; ++other) weigh_swap(other);
    return;
  }
  const Shelf& shelf = shelf_of(partner);
  std::ranges::for_each(shelf.others, weigh_swap);
  // The excess is convex in the shift, and least where the two loads meet.
  const auto above = std::ranges::lower_bound(shelf.plain, std::pair(now_.share(leaving) - (here - there) / 2, 0));
  work_ += 4;
  if (above != shelf.plain.begin()) weigh_swap(std::prev(above)->second);
  if (above != shelf.plain.end()) weigh_swap(above->second);
}

Descent::Units Descent::concentration(int expert, int eased, Units ease) const {
  const Units more = now_.share_with(expert, -1) - now_.share(expert);
  Units squares = 0;
  for (const int holder : now_.holders(expert))
    squares += growth(now_.loads()[holder] + (now_.holds(holder, eased) ? ease : 0), more);
  return squares;
}

void Descent::weigh_copies(int expert) {
  const Units share = now_.share_with(expert, 1);
  const Units ease = share - now_.share(expert);
  Units relief = 0;
  for (const int holder : now_.holders(expert)) relief += growth(now_.loads()[holder], ease);
  ++copy_calls_;
  for (const int member : partners_) {
    if (now_.holds(member, expert)) continue;
    const Units load = now_.loads()[member];
    const Units arrival = now_.arrival_penalty(member, expert);
    for (int slot = member * now_.width() + now_.owned(); slot < (member + 1) * now_.width(); ++slot) {
      const Change change{.slot = slot, .expert = expert};
      const int evicted = now_.table()[slot];
      work_ += 3;
      if (evicted == kEmpty) {
        weigh(change, relief + growth(load, share), arrival + now_.copy_penalty());
        continue;
      }
      if (now_.share_with(evicted, -1) > cap_) continue;
      auto& [squares, call] = concentrations_[evicted];
      if (std::exchange(call, copy_calls_) != copy_calls_) squares = concentration(evicted, expert, ease);
      const Units others = squares - growth(load, now_.share_with(evicted, -1) - now_.share(evicted));
      weigh(change, relief + others + growth(load, share - now_.share(evicted)),
            arrival - now_.arrival_penalty(member, evicted));
    }
  }
}

void Descent::weigh_removal(int slot) {
  const int member = now_.member_of(slot);
  const int expert = now_.table()[slot];
  if (now_.share_with(expert, -1) > cap_) return;
  const Units load = now_.loads()[member];
  const Units share = now_.share(expert);
  const Units others = concentration(expert) - growth(load, now_.share_with(expert, -1) - share);
  work_ += std::ssize(now_.holders(expert));
  weigh({.slot = slot}, others + growth(load, -share), -now_.copy_penalty() - now_.arrival_penalty(member, expert));
}

bool Descent::commit() {
  if (best_.slot < 0) return false;
  if (best_.other >= 0) {
    now_.swap(best_.slot, best_.other);
  } else {
    now_.put(best_.slot, best_.expert);
  }
  return true;
}

void Descent::cap_shares(Units cap, std::int64_t max_work) {
  cap_ = cap;
  do {
    const int heaviest = std::ranges::max(now_.table(), {}, [&](int expert) { return now_.share(expert); });
    if (now_.share(heaviest) <= cap) return;
    begin();
    choose_all_partners();
    best_score_ = std::numeric_limits<double>::infinity();
    weigh_copies(heaviest);
  } while (commit() && work_ < max_work);
}

bool Descent::relieve(int member) {
  begin();
  choose_partners(member);
  for (int slot = member * now_.width(); slot < (member + 1) * now_.width(); ++slot) {
    const int expert = now_.table()[slot];
    if (expert == kEmpty) continue;
    if (now_.is_redundant(slot)) weigh_removal(slot);
    for (const int partner : partners_) weigh_swaps(slot, partner, true);
    if (now_.width() > now_.owned()) weigh_copies(expert);
  }
  return commit();
}

bool Descent::take_back(int slot) {
  const int expert = now_.table()[slot];
  const bool foreign = now_.is_foreign(now_.member_of(slot), expert);
  const bool copy = expert != kEmpty && now_.is_redundant(slot);
  ++work_;
  if (!foreign && !copy) return false;
  begin();
  if (copy) weigh_removal(slot);
  if (foreign) {
    for (const int home : now_.start().slots_of(ExpertId(expert))) weigh_swaps(slot, now_.member_of(home), false);
  }
  return commit();
}

}  // namespace caravan::placement
