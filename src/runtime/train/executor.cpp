#include "runtime/train/executor.h"

#include <algorithm>

#include "base/error.h"
#include "schedule/schedule.h"

namespace caravan::train {
namespace {

using schedule::Action;
using schedule::Pass;
using schedule::Phase;

/// So many tensors may travel to a chunk before it asks for them, if their pipe allows it.
constexpr int kAhead = 2;

schedule::Schedule forward_only(schedule::Schedule schedule) {
  for (std::vector<Action>& actions : schedule.actions) {
    std::erase_if(actions, [](const Action& action) { return action.pass != Pass::Forward; });
    for (Action& action : actions) action.paired = false;
  }
  return schedule;
}

}  // namespace

Executor::Executor(Backend& backend, Pipeline pipeline, std::map<int, nn::Chunk> chunks, PhaseClock& clock)
    : pipeline_(std::move(pipeline)), chunks_(std::move(chunks)), clock_(clock), stream_(backend.stream()) {
  if (const auto fault = schedule::find_fault(pipeline_.schedule)) throw RunError("faulty schedule: {}", *fault);
  training_ = schedule::turns_of(pipeline_.schedule, pipeline_.position);
  evaluating_ = schedule::turns_of(forward_only(pipeline_.schedule), pipeline_.position);
  open_pipes(backend);
}

void Executor::open_pipes(Backend& backend) {
  const std::vector<int>& rank_of = pipeline_.schedule.rank_of_chunk;
  for (int lower = 0; lower + 1 < pipeline_.schedule.chunks(); ++lower) {
    for (const bool gradient : {false, true}) {
      const Port port{gradient ? lower : lower + 1, gradient};
      const int from = rank_of[gradient ? lower + 1 : lower];
      const int to = rank_of[port.first];
      const bool sending = from == pipeline_.position;
      if (sending == (to == pipeline_.position)) continue;
      (sending ? outgoing_ : incoming_)[port] =
          backend.pipe({pipeline_.ranks[sending ? to : from], 2 * lower + (gradient ? 1 : 0), sending,
                        pipeline_.boundary, pipeline_.type});
    }
  }
}

at::Tensor Executor::receive(Port port, int micro_batch) {
  // A chunk takes its micro-batches in order, so no more is needed to match them.
  if (const auto pipe = incoming_.find(port); pipe != incoming_.end()) {
    const auto scope = clock_.enter(Phase::PipelineWait);
    at::Tensor input = pipe->second->receive();
    if (!pipe->second->needs_global_order() && micro_batch + kAhead < pipeline_.schedule.micro_batches)
      pipe->second->expect();
    return input;
  }
  std::deque<at::Tensor>& waiting = handed_on_[port];
  if (waiting.empty()) return {};  // an end of the model
  at::Tensor input = waiting.front();
  waiting.pop_front();
  return input;
}

Executor::Task Executor::begin(const Action& action, const Hooks& hooks) {
  std::shared_ptr<Visit>& visit = visits_[{action.chunk, action.micro_batch}];
  if (action.pass == Pass::Weight) return {action, visit, {{[held = visit] { held->later.run(); }}}};
  const nn::Chunk& chunk = chunks_.at(action.chunk);
  if (action.pass == Pass::Forward) visit = std::make_shared<Visit>(Visit{hooks.load(action.micro_batch)});
  visit->flow = {receive({action.chunk, action.pass != Pass::Forward}, action.micro_batch)};
  if (action.pass == Pass::Forward) return {action, visit, forward_steps(chunk, visit, hooks.units)};
  const auto leave = [this, &hooks](int unit, bool backward) {
    hooks.units.leave(unit, backward);
    if (++finished_[unit] == pipeline_.schedule.micro_batches) hooks.unit_done(unit);
  };
  return {action, visit, backward_steps(chunk, visit, {hooks.units.enter, leave})};
}

void Executor::advance(Task& task, bool alone) {
  const auto computing = clock_.enter(task.action.pass == Pass::Forward ? Phase::Forward : Phase::Backward);
  if (task.sent != 0) {
    const auto waiting = clock_.enter(task.traffic);
    stream_->wait(std::exchange(task.sent, 0));
  }
  // A whole backward pass computes its weight gradients as it goes, behind its own communication where it can.
  nn::WeightQueue& later = task.visit->later;
  const bool whole = task.action.pass == Pass::Backward;
  while (!task.steps.empty()) {
    const std::optional<Phase> traffic = task.steps.front().traffic;
    const bool hidden = traffic && pipeline_.overlap && (!alone || (whole && !later.empty()));
    if (!hidden && task.sent != 0) break;
    if (!hidden && whole) later.run();
    std::function<void()> work = std::move(task.steps.front().work);
    task.steps.pop_front();
    if (hidden) {
      task.sent = stream_->submit(std::move(work));
      task.traffic = *traffic;
    } else if (traffic) {
      const auto communicating = clock_.enter(*traffic);
      work();
    } else {
      work();
    }
  }
  if (whole) later.run();
}

void Executor::end(const Task& task) {
  const Action& action = task.action;
  if (action.pass == Pass::Backward || action.pass == Pass::Weight || !task.visit->batch.training)
    visits_.erase({action.chunk, action.micro_batch});
  if (action.pass == Pass::Weight) return;
  const at::Tensor output = std::exchange(task.visit->flow, {}).hidden;
  const Port port{action.chunk + (action.pass == Pass::Forward ? 1 : -1), action.pass != Pass::Forward};
  if (const auto pipe = outgoing_.find(port); pipe != outgoing_.end()) {
    const auto scope = clock_.enter(Phase::PipelineWait);
    pipe->second->send(output);
  } else if (chunks_.contains(port.first)) {
    handed_on_[port].push_back(output);
  }
}

void Executor::run(const schedule::Turn& turn, const Hooks& hooks) {
  for (const Action& action : turn.receives) {
    Pipe& pipe = *incoming_.at({action.chunk, action.pass != Pass::Forward});
    if (pipe.needs_global_order()) pipe.expect();
  }
  std::deque<Task> tasks;
  for (const Action& action : turn.actions) tasks.push_back(begin(action, hooks));
  const Timer::Stamp start = clock_.timer().stamp();
  // They end in their order, which is that of their messages.
  while (!tasks.empty()) {
    for (Task& task : tasks) {
      if (!task.done()) advance(task, std::ranges::count(tasks, false, &Task::done) == 1);
      if (tasks.front().done()) break;
    }
    for (; !tasks.empty() && tasks.front().done(); tasks.pop_front()) {
      end(tasks.front());
      ran_.push_back({tasks.front().action, start, clock_.timer().stamp()});
    }
  }
}

void Executor::run(const std::vector<schedule::Turn>& turns, const Hooks& hooks) {
  finished_.clear();
  ran_.clear();
  for (const schedule::Turn& turn : turns) {
    for (const Action& action : turn.receives) {
      Pipe& pipe = *incoming_.at({action.chunk, action.pass != Pass::Forward});
      if (!pipe.needs_global_order() && action.micro_batch < kAhead) pipe.expect();
    }
  }
  for (const schedule::Turn& turn : turns) run(turn, hooks);
  const auto scope = clock_.enter(Phase::PipelineWait);
  for (auto& [port, pipe] : outgoing_) pipe->flush();
}

std::vector<schedule::Span> Executor::spans() const {
  std::vector<schedule::Span> spans;
  for (const auto& [action, start, end] : ran_)
    spans.push_back({pipeline_.position, action, clock_.timer().read(start), clock_.timer().read(end)});
  return spans;
}

}  // namespace caravan::train
