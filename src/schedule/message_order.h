#pragma once

#include <vector>

#include "schedule/schedule.h"

namespace caravan::schedule {

/// An action, or a pair of them, with the receives that start before it.
struct Turn {
  /// The rank's own actions, then or later, whose inputs are coming from another rank.
  std::vector<Action> receives;
  std::vector<Action> actions;
};

/// One rank's share of a single order of all turns and messages, in which each message directly follows the turn that
/// sends it. So the pipeline cannot deadlock, even if every send and receive blocks until the other end has begun.
/// Turns are ordered by when they would end, so a receive starts just before the turn during which its message leaves.
std::vector<Turn> turns_of(const Schedule& schedule, int rank);

}  // namespace caravan::schedule
