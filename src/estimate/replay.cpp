#include "estimate/replay.h"

#include <algorithm>

namespace caravan::estimate {
namespace {

using schedule::Action;
using schedule::Pass;

Seconds duration(const ChunkLoad& chunk, Pass pass) {
  switch (pass) {
    case Pass::Forward: return chunk.forward;
    case Pass::Backward: return chunk.backward;
    case Pass::Input: return chunk.backward - chunk.weight_gradients;
    case Pass::Weight: return chunk.weight_gradients;
  }
  return {};
}

}  // namespace

std::vector<RankOutcome> replay(const schedule::Schedule& schedule, const std::vector<ChunkLoad>& chunks,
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
      busy += duration(chunks[action.chunk], action.pass);
      const auto needed = schedule::dependency(action, schedule.chunks());
      if (!needed) continue;
      const bool travels = schedule.rank_of_chunk[needed->chunk] != rank;
      const Seconds transfer = travels ? chunks[std::min(needed->chunk, action.chunk)].transfer : Seconds(0);
      start = std::max(start, ends[schedule::action_index(schedule, *needed)] + transfer);
    }
    outcome.finish = start + busy;
    for (const Action& action : together) {
      const ChunkLoad& chunk = chunks[action.chunk];
      ends[schedule::action_index(schedule, action)] = outcome.finish;
      if (spans != nullptr) spans->push_back({rank, action, start, outcome.finish});

      const int change = action.pass == Pass::Forward ? 1 : action.pass == Pass::Input ? 0 : -1;
      saved[rank] += chunk.saved * change;
      in_flight[rank] += change;
      outcome.peak_saved = std::max(outcome.peak_saved, saved[rank]);
      outcome.peak_in_flight = std::max(outcome.peak_in_flight, in_flight[rank]);
    }
  });
  return outcomes;
}

}  // namespace caravan::estimate
