#include "estimate/replay.h"

#include <algorithm>

namespace caravan::estimate {

std::vector<RankOutcome> replay(const schedule::Schedule& schedule, const std::vector<StageLoad>& stages,
                                std::vector<Span>* spans) {
  std::vector<Seconds> ends(schedule::action_count(schedule));
  std::vector<RankOutcome> outcomes(schedule.ranks());
  std::vector<Bytes> saved(schedule.ranks());
  std::vector<int> in_flight(schedule.ranks());

  schedule::walk(schedule, [&](int rank, const schedule::Action& action) {
    RankOutcome& outcome = outcomes[rank];
    if (const auto needed = schedule::dependency(action, schedule.stages())) {
      const bool travels = schedule.rank_of_stage[needed->stage] != rank;
      const Seconds transfer = travels ? stages[std::min(needed->stage, action.stage)].transfer : Seconds(0);
      outcome.finish = std::max(outcome.finish, ends[schedule::action_index(schedule, *needed)] + transfer);
    }
    const StageLoad& stage = stages[action.stage];
    const bool forward = action.pass == schedule::Pass::Forward;
    const Seconds start = outcome.finish;
    outcome.finish += forward ? stage.forward : stage.backward;
    if (spans != nullptr) spans->push_back({rank, action, start, outcome.finish});
    ends[schedule::action_index(schedule, action)] = outcome.finish;

    saved[rank] += stage.saved * (forward ? 1 : -1);
    in_flight[rank] += forward ? 1 : -1;
    outcome.peak_saved = std::max(outcome.peak_saved, saved[rank]);
    outcome.peak_in_flight = std::max(outcome.peak_in_flight, in_flight[rank]);
  });
  return outcomes;
}

}  // namespace caravan::estimate
