#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace caravan::schedule {

/// A backward pass runs whole, or as `Input`, which the stage before waits for, and later `Weight`.
enum class Pass { Forward, Backward, Input, Weight };

/// One pass of one micro-batch through one stage. It first waits for its input from the neighbouring stage, and ends
/// by sending its output on without waiting.
struct Action {
  int stage = 0;
  Pass pass = Pass::Forward;
  int micro_batch = 0;
  /// It starts and ends together with the next action, so that each computes while the other's all-to-all runs.
  bool paired = false;
  bool operator==(const Action&) const = default;
};

/// Stage, pass and micro-batch, as in "2F5", "0B3", "1I4" or "1W4"; with a "+" after it if it is paired.
std::string to_string(const Action& action);
std::optional<Action> parse_action(std::string_view token);

/// One step of a pipeline: what each of its ranks does, in order. The planner prices it and the trainer runs it.
struct Schedule {
  int micro_batches = 0;
  /// The pipeline rank that holds each stage.
  std::vector<int> rank_of_stage;
  /// By pipeline rank.
  std::vector<std::vector<Action>> actions;

  int stages() const { return static_cast<int>(rank_of_stage.size()); }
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

/// The action whose output `action` waits for; nothing for a forward pass of the first stage. `Backward` here stands
/// for `Input` too.
inline std::optional<Action> dependency(const Action& action, int stages) {
  const int stage = action.stage;
  if (action.pass == Pass::Weight) return Action{stage, Pass::Backward, action.micro_batch};
  if (action.pass != Pass::Forward) {
    return stage == stages - 1 ? Action{stage, Pass::Forward, action.micro_batch}
                               : Action{stage + 1, Pass::Backward, action.micro_batch};
  }
  return stage == 0 ? std::nullopt : std::optional(Action{stage - 1, Pass::Forward, action.micro_batch});
}

/// A dense numbering of a schedule's actions, in which `Backward` and `Input` are the same.
inline std::size_t action_count(const Schedule& schedule) {
  return 3 * schedule.rank_of_stage.size() * static_cast<std::size_t>(schedule.micro_batches);
}
inline std::size_t action_index(const Schedule& schedule, const Action& action) {
  const std::size_t both = static_cast<std::size_t>(action.stage) * schedule.micro_batches + action.micro_batch;
  return 3 * both + (action.pass == Pass::Forward ? 0 : action.pass == Pass::Weight ? 2 : 1);
}

/// Calls `visit(rank, actions)` for each action or pair, after their dependencies and after those before them on their
/// rank. Returns the first action of each rank that can never start: none, unless the schedule deadlocks.
template <typename Visit>
std::vector<Action> walk(const Schedule& schedule, Visit visit) {
  std::vector<char> done(action_count(schedule));
  const auto ready = [&](const Action& action) {
    const auto needed = dependency(action, schedule.stages());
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
        const int consumer = action.stage + (action.pass == Pass::Forward ? 1 : -1);
        if (action.pass != Pass::Weight && consumer >= 0 && consumer < schedule.stages())
          awake.push_back(schedule.rank_of_stage[consumer]);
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

/// Nothing if every action stands once, on the rank that holds its stage, and the lists run without deadlock.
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
