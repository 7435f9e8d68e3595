#include "schedule/validate.h"

#include <fmt/core.h>

namespace caravan::schedule {

std::optional<std::string> find_fault(const Schedule& schedule) {
  std::vector<char> seen(action_count(schedule));
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    for (const Action& action : schedule.actions[rank]) {
      const bool exists = action.stage >= 0 && action.stage < schedule.stages() && action.micro_batch >= 0 &&
                          action.micro_batch < schedule.micro_batches;
      if (!exists || schedule.rank_of_stage[action.stage] != rank) {
        return fmt::format("{} does not belong on rank {}", to_string(action), rank);
      }
      if (seen[action_index(schedule, action)]++ != 0) return fmt::format("{} stands twice", to_string(action));
    }
  }
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    for (int micro_batch = 0; micro_batch < schedule.micro_batches; ++micro_batch) {
      for (const Pass pass : {Pass::Forward, Pass::Backward}) {
        const Action action{stage, pass, micro_batch};
        if (seen[action_index(schedule, action)] == 0) return fmt::format("{} is missing", to_string(action));
      }
    }
  }
  const std::vector<Action> stuck = walk(schedule, [](int, const Action&) {});
  if (!stuck.empty()) return fmt::format("deadlock: {} can never start", to_string(stuck.front()));
  return std::nullopt;
}

}  // namespace caravan::schedule
