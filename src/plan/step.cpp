#include "plan/step.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "estimate/estimator.h"

namespace caravan::plan {
namespace {

using schedule::Pass;

Activity activity_of(Pass pass) {
  switch (pass) {
    case Pass::Forward: return Activity::Forward;
    case Pass::Backward: return Activity::Backward;
    case Pass::Input: return Activity::Input;
    case Pass::Weight: break;
  }
  return Activity::Weight;
}

/// Returns when it ends.
Seconds append(std::vector<Event>& events, Activity activity, Seconds start, Seconds length) {
  if (length > Seconds(0)) events.push_back({activity, start, start + length});
  return start + length;
}

/// No rank updates its weights until all have summed their gradients, because clipping needs the global norm.
void add_updates(Step& step, const std::vector<estimate::Update>& updates) {
  Seconds reduced;
  for (std::size_t rank = 0; rank < updates.size(); ++rank) {
    std::vector<Event>& events = step.ranks[rank];
    const Seconds finish = std::ranges::max(events, {}, &Event::end).end;
    reduced = std::max(reduced, append(events, Activity::GradientSync, finish, updates[rank].reduce));
  }
  for (std::size_t rank = 0; rank < updates.size(); ++rank) {
    std::vector<Event>& events = step.ranks[rank];
    Seconds now = append(events, Activity::Optimizer, reduced, updates[rank].optimizer);
    now = append(events, Activity::Offload, now, updates[rank].offload);
    step.end = std::max(step.end, append(events, Activity::Gather, now, updates[rank].gather));
  }
}

/// Those of the first micro-batches.
Step passes_of(const std::vector<schedule::Span>& spans, std::size_t ranks, int micro_batches) {
  Step step{.ranks = std::vector<std::vector<Event>>(ranks), .micro_batches = micro_batches};
  for (const auto& [rank, action, start, end] : spans) {
    if (action.micro_batch >= micro_batches) continue;
    step.ranks[rank].push_back({activity_of(action.pass), start, end, action});
    step.end = std::max(step.end, end);
  }
  for (std::vector<Event>& events : step.ranks) {
    std::ranges::stable_sort(events, {}, [](const Event& event) { return std::pair(event.start, event.end * -1); });
  }
  return step;
}

std::string cut_notice(const Step& step, int all, Seconds whole) {
  return fmt::format("cut short to {} of the step's {} micro-batches; the whole step takes {}",
                     with_commas(step.micro_batches), with_commas(all), to_string(whole));
}

}  // namespace

int passes_per_micro_batch(const layout::Layout& layout) {
  return layout.vpp * (layout::splits_backward(layout.schedule) ? 3 : 2);
}

Step predict_step(const estimate::Problem& problem, const estimate::Plan& plan, int most_micro_batches) {
  const int pp = plan.layout.pp;
  const int all = plan.layout.micro_batches(problem.job);
  // Interleaving works in rounds of one micro-batch for each rank.
  const int wanted = all <= most_micro_batches ? all : most_micro_batches / pp * pp;
  const estimate::Timeline timeline = estimate::Estimator(problem).timeline(plan, wanted);

  Step step = passes_of(timeline.spans, pp, timeline.micro_batches);
  add_updates(step, timeline.updates);

  if (step.micro_batches < all) {
    step.cut = cut_notice(step, all, plan.step_time);
    return step;
  }
  // Stragglers, the host's work between steps and stalls for data are priced for the step as a whole.
  const Seconds overhead = std::max(Seconds(0), plan.step_time - step.end);
  for (std::vector<Event>& events : step.ranks) append(events, Activity::Overhead, step.end, overhead);
  step.end += overhead;
  return step;
}

Seconds LastStep::end() const {
  Seconds latest = time;
  for (const auto& ending : measured.endings) latest = std::max(latest, ending.updated);
  return latest;
}

Step measured_step(const LastStep& last, int most_micro_batches) {
  const auto& [spans, endings] = last.measured;
  int all = 0;
  for (const schedule::Span& span : spans) all = std::max(all, span.action.micro_batch + 1);
  Step step = passes_of(spans, endings.size(), std::min(all, most_micro_batches));
  if (step.micro_batches < all) {
    step.cut = cut_notice(step, all, last.end());
    return step;
  }
  step.end = last.end();
  for (std::size_t rank = 0; rank < endings.size(); ++rank) {
    std::vector<Event>& events = step.ranks[rank];
    Seconds now = std::ranges::max(events, {}, &Event::end).end;
    for (const auto& [activity, until] : {std::pair{Activity::GradientSync, endings[rank].reduced},
                                          {Activity::Optimizer, endings[rank].updated},
                                          {Activity::Overhead, step.end}}) {
      if (until > now) events.push_back({activity, std::exchange(now, until), until});
    }
  }
  return step;
}

}  // namespace caravan::plan
