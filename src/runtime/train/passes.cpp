#include "runtime/train/passes.h"

namespace caravan::train {

Steps forward_steps(const nn::Chunk& chunk, const std::shared_ptr<Visit>& visit, const UnitHooks& hooks) {
  visit->tapes.resize(chunk.size());
  visit->inputs.resize(chunk.size());
  Steps steps;
  for (std::size_t u = 0; u < chunk.size(); ++u) {
    const nn::Unit& unit = chunk[u];
    visit->tapes[u].resize(unit.segments.size());
    const bool stays = unit.turns_around && visit->batch.training;
    steps.push_back({[enter = hooks.enter, &unit, stays] { enter(unit.id, stays); }});
    for (std::size_t i = 0; i < unit.segments.size(); ++i) {
      const auto work = [visit, &unit, u, i] {
        const bool saves = visit->batch.training;
        if (saves && i == unit.kept) visit->inputs[u] = visit->flow;
        nn::Backward backward = unit.segments[i].forward(visit->flow, visit->batch);
        if (saves && i < unit.kept) visit->tapes[u][i] = std::move(backward);
      };
      steps.push_back({work, unit.segments[i].traffic});
    }
    if (!stays) steps.push_back({[leave = hooks.leave, &unit] { leave(unit.id, false); }});
  }
  return steps;
}

Steps backward_steps(const nn::Chunk& chunk, const std::shared_ptr<Visit>& visit, const UnitHooks& hooks) {
  Steps steps;
  for (std::size_t u = chunk.size(); u-- > 0;) {
    const nn::Unit& unit = chunk[u];
    if (!unit.turns_around) steps.push_back({[enter = hooks.enter, &unit] { enter(unit.id, true); }});
    for (std::size_t i = unit.kept; i < unit.segments.size(); ++i) {
      const auto again = [visit, &unit, u, i] {
        visit->tapes[u][i] = unit.segments[i].forward(visit->inputs[u], visit->batch);
        if (i + 1 == unit.segments.size()) visit->inputs[u] = {};
      };
      steps.push_back({again, unit.segments[i].traffic});
    }
    for (std::size_t i = unit.segments.size(); i-- > 0;) {
      const auto work = [visit, u, i] {
        if (const nn::Backward backward = std::exchange(visit->tapes[u][i], nullptr))
          backward(visit->flow, visit->later);
      };
      steps.push_back({work, unit.segments[i].traffic});
    }
    steps.push_back({[visit, leave = hooks.leave, id = unit.id] { visit->later.add([=] { leave(id, true); }); }});
  }
  return steps;
}

}  // namespace caravan::train
