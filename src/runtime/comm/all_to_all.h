#pragma once

#include <map>
#include <optional>

#include "alltoall/race.h"
#include "runtime/comm/group.h"
#include "runtime/comm/relay.h"

namespace caravan::comm {

/// One group's all-to-all, by whichever algorithm is fastest for the size at hand.
///
/// Sizes within a factor of two form a class. The first calls of a class time the candidates, and the members
/// compare their times, so that all pick the same winner.
class AllToAll {
 public:
  /// The same on every member.
  struct Options {
    /// Empty to choose by timing.
    std::optional<alltoall::Algorithm> algorithm;
    /// While a class has no winner, a call repeats its exchange with further candidates for this long.
    Seconds tuning;
  };

  /// `seats` has one entry for each member. It does not communicate.
  AllToAll(Group group, alltoall::Seats seats, Options options);

  const Group& group() const { return group_; }

  /// Returns the algorithm that delivered the blocks. `vendor` is a candidate if it is given, and is needed if any
  /// member may withhold its blocks. Input and output must not overlap.
  alltoall::Algorithm exchange(const Parts& parts, const Vendor& vendor = nullptr);

  /// Whether calls like the last one have their winner.
  bool settled() const { return settled_; }

 private:
  /// A choice that holds for some calls without being checked. It lasts longer each time that it is made again.
  struct Habit {
    alltoall::Algorithm algorithm{};
    int length = 0;
    int left = 0;

    void renew(alltoall::Algorithm choice, int longest);
  };
  /// What the members found when they compared their calls.
  struct Agreement {
    int size_class = 0;
    bool withheld = false;
  };

  Agreement agree(const Parts& parts) const;
  /// Each trial is `batch` calls.
  alltoall::Algorithm tune(alltoall::Race& race, int batch, const Parts& parts, const Vendor& vendor);
  /// Falls back on the vendor if a member withheld its blocks, and returns what it used.
  alltoall::Algorithm run(alltoall::Algorithm algorithm, const Parts& parts, const Vendor& vendor);
  /// Frees the buffers of plans that no class uses.
  void drop_losing_relays();
  alltoall::Race& race_for(const Parts& parts, int size_class, bool with_vendor);

  Group group_;
  alltoall::Seats seats_;
  Options options_;
  std::map<alltoall::Algorithm, Relay> relays_;
  /// By whether the blocks are equal, and by class.
  std::map<std::pair<bool, int>, alltoall::Race> races_;
  /// For equal blocks by class; for unequal ones, whose class no member knows by itself, under -1.
  std::map<int, Habit> habits_;
  bool settled_ = false;
};

}  // namespace caravan::comm
