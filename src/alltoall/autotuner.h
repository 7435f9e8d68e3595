#pragma once

#include <compare>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "alltoall/hop_plan.h"
#include "base/units.h"

namespace caravan::alltoall {

/// Calls that share a winner: their mean blocks are within a factor of two.
struct SizeClass {
  /// Equal blocks are tuned apart, since a relay need not be told their sizes.
  bool equal = false;
  int bits = 0;

  static SizeClass of(std::size_t mean_block_bytes, bool equal);
  auto operator<=>(const SizeClass&) const = default;
};

/// A tuning time in which one call settles a small size.
inline constexpr Seconds kTuningTime{0.5};

/// Finds a group's fastest all-to-all for each size class, by timing the candidates in turn and dropping those that are
/// clearly behind. The vendor's wins unless another is a tenth faster. Members that get the same times choose alike.
class Autotuner {
 public:
  /// The same on every member.
  struct Options {
    /// Empty to choose by timing.
    std::optional<Algorithm> algorithm;
    /// While a class has no winner, a call starts rounds of trials for this long. With 0 it is one trial, and so is
    /// never repeated.
    Seconds tuning;
  };
  /// Makes the call at hand `repeats` times by an algorithm, and returns the slowest member's time for all of them.
  using Timer = std::function<Seconds(Algorithm, int repeats)>;

  Autotuner(Topology topology, Options options);

  /// Runs one call's trials, which are none if the class has a winner or only one candidate. Returns the winner or,
  /// while there is none, the candidate whose turn is next.
  Algorithm tune(SizeClass size, bool with_vendor, const Timer& timer);
  std::optional<Algorithm> winner(SizeClass size) const;
  /// Whether it has won some class, or is the next to be timed in one.
  bool uses(Algorithm algorithm) const;

 private:
  struct Candidate {
    Algorithm algorithm{};
    double handicap = 1;
    /// In increasing order.
    std::vector<Seconds> times;

    Seconds typical() const { return times[(times.size() - 1) / 2]; }
  };
  struct Trials {
    std::vector<Candidate> left;
    std::size_t turn = 0;

    bool decided() const { return left.size() == 1; }
    Algorithm next() const { return left[turn].algorithm; }
    /// The time that `next` took.
    void record(Seconds time);
    void end_round();
  };

  Trials& trials_of(SizeClass size, bool with_vendor);

  Topology topology_;
  Options options_;
  std::map<SizeClass, Trials> trials_;
};

}  // namespace caravan::alltoall
