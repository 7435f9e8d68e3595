#include "schedule/validate.h"

#include <fmt/core.h>

namespace caravan::schedule {

std::optional<std::string> find_fault(const Schedule& schedule) {
  std::vector<std::optional<Pass>> seen(action_count(schedule));
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    for (const Action& action : schedule.actions[rank]) {
      const bool exists = action.stage >= 0 && action.stage < schedule.stages() && action.micro_batch >= 0 &&
                          action.micro_batch < schedule.micro_batches;
      if (!exists || schedule.rank_of_stage[action.stage] != rank) {
        return fmt::format("{} does not belong on rank {}", to_string(action), rank);
      }
      std::optional<Pass>& entry = seen[action_index(schedule, action)];
      if (entry) return fmt::format("{} stands twice", to_string(action));
      entry = action.pass;
    }
  }
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    for (int micro_batch = 0; micro_batch < schedule.micro_batches; ++micro_batch) {
      for (const Pass pass : {Pass::Forward, Pass::Backward}) {
        const Action action{stage, pass, micro_batch};
        if (!seen[action_index(schedule, action)]) return fmt::format("{} is missing", to_string(action));
      }
      const Action weight{stage, Pass::Weight, micro_batch};
      const bool split = seen[action_index(schedule, {stage, Pass::Input, micro_batch})] == Pass::Input;
      if (split != seen[action_index(schedule, weight)].has_value()) {
        return fmt::format("{} {}", to_string(weight), split ? "is missing" : "follows a whole backward pass");
      }
    }
  }
  const std::vector<Action> stuck = walk(schedule, [](int, std::span<const Action>) {});
  if (!stuck.empty()) return fmt::format("deadlock: {} can never start", to_string(stuck.front()));
  return std::nullopt;
}

}  // namespace caravan::schedule
