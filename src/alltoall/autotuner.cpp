#include "alltoall/autotuner.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace caravan::alltoall {

SizeClass SizeClass::of(std::size_t mean_block_bytes, bool equal) {
  return {.equal = equal, .bits = static_cast<int>(std::bit_width(mean_block_bytes))};
}

void Autotuner::Trials::record(Seconds time) {
  Candidate& candidate = left[turn];
  time = time * candidate.handicap;
  candidate.times.insert(std::ranges::upper_bound(candidate.times, time), time);
  turn = (turn + 1) % left.size();
  if (turn == 0) end_round();
}

void Autotuner::Trials::end_round() {
  // The first round opens connections and allocates buffers.
  const std::size_t rounds = left.front().times.size();
  if (rounds < 2) return;
  const Candidate leader = std::ranges::min(left, {}, &Candidate::typical);
  // Short calls are noisy, and cheap to repeat.
  const std::size_t most_rounds = leader.typical() < Seconds(0.02) ? 15 : leader.typical() < Seconds(0.5) ? 5 : 3;
  const double margin = rounds == 2 ? 2 : rounds < 5 ? 1.3 : 1;
  std::erase_if(left, [&](const Candidate& candidate) {
    if (candidate.algorithm == leader.algorithm) return false;
    return rounds >= most_rounds || candidate.times.front() > margin * leader.typical();
  });
}

Autotuner::Autotuner(Topology topology, Options options) : topology_(std::move(topology)), options_(options) {}

Autotuner::Trials& Autotuner::trials_of(SizeClass size, bool with_vendor) {
  Trials& trials = trials_[size];
  if (!trials.left.empty()) return trials;
  const auto add = [&](Algorithm algorithm) { trials.left.push_back({algorithm, trials.left.empty() ? 0.9 : 1}); };
  if (options_.algorithm) {
    add(*options_.algorithm);
    return trials;
  }
  if (with_vendor) add(Algorithm::Vendor);
  std::ranges::for_each(candidates(topology_, Bytes(std::ldexp(1, size.bits - 1))), add);
  return trials;
}

Algorithm Autotuner::tune(SizeClass size, bool with_vendor, const Timer& timer) {
  Trials& trials = trials_of(size, with_vendor);
  const bool may_repeat = options_.tuning > Seconds(0);
  // One short call would be timed mostly by how unevenly the members started it.
  const int repeats = may_repeat && std::ldexp(topology_.size(), size.bits) <= 1 << 16 ? 4 : 1;
  for (Seconds spent; !trials.decided();) {
    const Seconds time = timer(trials.next(), repeats);
    trials.record(time / repeats);
    // Comparing the times takes about as long again.
    spent += 2 * time;
    // A round is finished on the same blocks, since the calls of a class differ by more than the margin that decides.
    if (!may_repeat || (trials.turn == 0 && spent >= options_.tuning)) break;
  }
  return trials.next();
}

std::optional<Algorithm> Autotuner::winner(SizeClass size) const {
  const auto known = trials_.find(size);
  if (known == trials_.end() || !known->second.decided()) return std::nullopt;
  return known->second.next();
}

bool Autotuner::uses(Algorithm algorithm) const {
  return std::ranges::any_of(trials_, [&](const auto& entry) { return entry.second.next() == algorithm; });
}

}  // namespace caravan::alltoall
