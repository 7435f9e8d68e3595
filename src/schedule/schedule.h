#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace caravan::schedule {

/// A backward pass runs whole, or as `Input`, which the stage before waits for, and later `Weight`.
enum class Pass { Forward, Backward, Input, Weight };

/// One pass of one micro-batch through one stage. It first waits for its input from the neighbouring stage, and ends
/// by sending its output on without waiting.
struct Action {
  int stage = 0;
  Pass pass = Pass::Forward;
  int micro_batch = 0;
  bool operator==(const Action&) const = default;
};

/// Stage, pass and micro-batch, as in "2F5" or "0B3".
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

/// The action whose output `action` waits for; nothing for a forward pass of the first stage.
std::optional<Action> dependency(const Action& action, int stages);

/// Calls `visit(rank, action)` for each action, after its dependency and after those before it on its rank.
/// Returns the first action of each rank that can never start: none, unless the schedule deadlocks.
template <typename Visit>
std::vector<Action> walk(const Schedule& schedule, Visit visit);

/// A dense numbering of a schedule's actions.
inline std::size_t action_count(const Schedule& schedule) {
  return 2 * schedule.rank_of_stage.size() * static_cast<std::size_t>(schedule.micro_batches);
}
inline std::size_t action_index(const Schedule& schedule, const Action& action) {
  const std::size_t pair = static_cast<std::size_t>(action.stage) * schedule.micro_batches + action.micro_batch;
  return 2 * pair + static_cast<std::size_t>(action.pass);
}

template <typename Visit>
std::vector<Action> walk(const Schedule& schedule, Visit visit) {
  std::vector<char> done(action_count(schedule));
  std::vector<std::size_t> next(schedule.ranks());
  // A rank is looked at again only when a neighbour has finished something, which keeps the walk linear.
  std::vector<int> awake(schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) awake[rank] = rank;
  while (!awake.empty()) {
    const int rank = awake.back();
    awake.pop_back();
    for (const auto& list = schedule.actions[rank]; next[rank] < list.size(); ++next[rank]) {
      const Action& action = list[next[rank]];
      const auto needed = dependency(action, schedule.stages());
      if (needed && done[action_index(schedule, *needed)] == 0) break;
      visit(rank, action);
      done[action_index(schedule, action)] = 1;
      const int consumer = action.stage + (action.pass == Pass::Forward ? 1 : -1);
      if (consumer >= 0 && consumer < schedule.stages()) awake.push_back(schedule.rank_of_stage[consumer]);
    }
  }
  std::vector<Action> stuck;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    if (next[rank] < schedule.actions[rank].size()) stuck.push_back(schedule.actions[rank][next[rank]]);
  }
  return stuck;
}

}  // namespace caravan::schedule
