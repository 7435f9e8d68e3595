#include "estimate/replay.h"

#include <algorithm>

namespace caravan::estimate {
namespace {

using schedule::Action;
using schedule::Pass;

Seconds duration(const StageLoad& stage, Pass pass) {
  switch (pass) {
    case Pass::Forward: return stage.forward;
    case Pass::Backward: return stage.backward;
    case Pass::Input: return stage.backward - stage.weight_gradients;
    case Pass::Weight: return stage.weight_gradients;
  }
  return {};
}

}  // namespace

std::vector<RankOutcome> replay(const schedule::Schedule& schedule, const std::vector<StageLoad>& stages,
                                std::vector<Span>* spans) {
  std::vector<Seconds> ends(schedule::action_count(schedule));
  std::vector<RankOutcome> outcomes(schedule.ranks());
  std::vector<Bytes> saved(schedule.ranks());
  std::vector<int> in_flight(schedule.ranks());

  schedule::walk(schedule, [&](int rank, std::span<const Action> together) {
    RankOutcome& outcome = outcomes[rank];
    Seconds start = outcome.finish;
    Seconds busy;
    for (const Action& action : together) {
      busy += duration(stages[action.stage], action.pass);
      const auto needed = schedule::dependency(action, schedule.stages());
      if (!needed) continue;
      const bool travels = schedule.rank_of_stage[needed->stage] != rank;
      const Seconds transfer = travels ? stages[std::min(needed->stage, action.stage)].transfer : Seconds(0);
      start = std::max(start, ends[schedule::action_index(schedule, *needed)] + transfer);
    }
    outcome.finish = start + busy;
    for (const Action& action : together) {
      const StageLoad& stage = stages[action.stage];
      ends[schedule::action_index(schedule, action)] = outcome.finish;
      if (spans != nullptr) spans->push_back({rank, action, start, outcome.finish});

      const int change = action.pass == Pass::Forward ? 1 : action.pass == Pass::Input ? 0 : -1;
      saved[rank] += stage.saved * change;
      in_flight[rank] += change;
      outcome.peak_saved = std::max(outcome.peak_saved, saved[rank]);
      outcome.peak_in_flight = std::max(outcome.peak_in_flight, in_flight[rank]);
    }
  });
  return outcomes;
}

}  // namespace caravan::estimate
