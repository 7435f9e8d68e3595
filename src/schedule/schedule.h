#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace caravan::schedule {

/// A backward pass runs whole, or as `Input`, which the chunk before waits for, and later `Weight`.
enum class Pass { Forward, Backward, Input, Weight };

/// One pass of one micro-batch through one chunk, which is a virtual stage. It first waits for its input from the
/// neighbouring chunk, and ends by sending its output on without waiting.
struct Action {
  int chunk = 0;
  Pass pass = Pass::Forward;
  int micro_batch = 0;
  /// It starts and ends together with the next action, so that each computes while the other's all-to-all runs.
  bool paired = false;
  bool operator==(const Action&) const = default;
};

/// Chunk, pass and micro-batch, as in "2F5", "0B3", "1I4" or "1W4"; with a "+" after it if it is paired.
std::string to_string(const Action& action);
std::optional<Action> parse_action(std::string_view token);

/// One step of a pipeline: what each of its ranks does, in order. The planner times it and the trainer runs it.
struct Schedule {
  int micro_batches = 0;
  /// The pipeline rank that holds each chunk.
  std::vector<int> rank_of_chunk;
  /// By pipeline rank.
  std::vector<std::vector<Action>> actions;

  int chunks() const { return static_cast<int>(rank_of_chunk.size()); }
  int ranks() const { return static_cast<int>(actions.size()); }
};

/// When an action runs, from the start of its step.
struct Span {
  int rank = 0;
  Action action;
  Seconds start;
  Seconds end;
};

/// A step as the trainer ran it. Each pipeline rank counts from its own start.
struct MeasuredStep {
  struct Ending {
    /// When the gradient norm was known, and when the weights were updated.
    Seconds reduced;
    Seconds updated;
  };

  std::vector<Span> spans;
  /// By pipeline rank.
  std::vector<Ending> endings;
};

/// The action whose output `action` waits for; nothing for a forward pass of the first chunk. `Backward` here stands
/// for `Input` too.
inline std::optional<Action> dependency(const Action& action, int chunks) {
  const int chunk = action.chunk;
  if (action.pass == Pass::Weight) return Action{chunk, Pass::Backward, action.micro_batch};
  if (action.pass != Pass::Forward) {
    return chunk == chunks - 1 ? Action{chunk, Pass::Forward, action.micro_batch}
                               : Action{chunk + 1, Pass::Backward, action.micro_batch};
  }
  return chunk == 0 ? std::nullopt : std::optional(Action{chunk - 1, Pass::Forward, action.micro_batch});
}

/// A dense numbering of a schedule's actions, in which `Backward` and `Input` are the same.
inline std::size_t action_count(const Schedule& schedule) {
  return 3 * schedule.rank_of_chunk.size() * static_cast<std::size_t>(schedule.micro_batches);
}
inline std::size_t action_index(const Schedule& schedule, const Action& action) {
  const std::size_t both = static_cast<std::size_t>(action.chunk) * schedule.micro_batches + action.micro_batch;
  return 3 * both + (action.pass == Pass::Forward ? 0 : action.pass == Pass::Weight ? 2 : 1);
}

/// Calls `visit(rank, actions)` for each action or pair, after their dependencies and after those before them on their
/// rank. Returns the first action of each rank that can never start: none, unless the schedule deadlocks.
template <typename Visit>
std::vector<Action> walk(const Schedule& schedule, Visit visit) {
  std::vector<char> done(action_count(schedule));
  const auto ready = [&](const Action& action) {
    const auto needed = dependency(action, schedule.chunks());
    return !needed || done[action_index(schedule, *needed)] != 0;
  };
  std::vector<std::size_t> next(schedule.ranks());
  // A rank is looked at again only when a neighbour has finished something, which keeps the walk linear.
  std::vector<int> awake(schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) awake[rank] = rank;
  while (!awake.empty()) {
    const int rank = awake.back();
    awake.pop_back();
    for (auto rest = std::span(schedule.actions[rank]).subspan(next[rank]); !rest.empty();) {
      const auto together = rest.first(rest[0].paired && rest.size() > 1 ? 2 : 1);
      if (!ready(together.front()) || (together.size() > 1 && !ready(together.back()))) break;
      visit(rank, together);
      for (const Action& action : together) {
        done[action_index(schedule, action)] = 1;
        const int consumer = action.chunk + (action.pass == Pass::Forward ? 1 : -1);
        if (action.pass != Pass::Weight && consumer >= 0 && consumer < schedule.chunks())
          awake.push_back(schedule.rank_of_chunk[consumer]);
      }
      next[rank] += together.size();
      rest = rest.subspan(together.size());
    }
  }
  std::vector<Action> stuck;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    if (next[rank] < schedule.actions[rank].size()) stuck.push_back(schedule.actions[rank][next[rank]]);
  }
  return stuck;
}

/// Nothing if every action stands once, on the rank that holds its chunk, and the lists run without deadlock.
std::optional<std::string> find_fault(const Schedule& schedule);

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
