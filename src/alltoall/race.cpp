#include "alltoall/race.h"

#include <algorithm>

namespace caravan::alltoall {

Race::Race(const std::vector<Algorithm>& candidates) {
  for (const Algorithm algorithm : candidates) runners_.push_back({algorithm, runners_.empty() ? 0.9 : 1});
}

void Race::record(Seconds time) {
  Runner& runner = runners_[turn_];
  time = time * runner.handicap;
  runner.times.insert(std::ranges::upper_bound(runner.times, time), time);
  turn_ = (turn_ + 1) % runners_.size();
  if (turn_ == 0) end_round();
}

void Race::end_round() {
  // The first round opens connections and allocates buffers.
  const std::size_t rounds = runners_.front().times.size();
  if (rounds < 2) return;
  const Runner leader = std::ranges::min(runners_, {}, &Runner::typical);
  // Short calls are noisy, and cheap to repeat.
  const std::size_t most_rounds = leader.typical() < Seconds(0.02) ? 15 : leader.typical() < Seconds(0.5) ? 5 : 3;
  const double margin = rounds == 2 ? 2 : rounds < 5 ? 1.3 : 1;
  std::erase_if(runners_, [&](const Runner& runner) {
    if (runner.algorithm == leader.algorithm) return false;
    return rounds >= most_rounds || runner.times.front() > margin * leader.typical();
  });
}

}  // namespace caravan::alltoall
