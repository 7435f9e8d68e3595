#pragma once

#include <functional>
#include <map>

#include "runtime/train/backend.h"
#include "runtime/train/passes.h"
#include "runtime/train/phase_clock.h"
#include "schedule/schedule.h"

namespace caravan::train {

/// Runs one pipeline rank's list of actions. It knows nothing of how the list was made.
///
/// Two paired actions take turns: each computes until it has to communicate, hands that to a stream, and lets the
/// other go on. The turns never depend on timing, so gradients are added in the same order in every run.
class Executor {
 public:
  struct Pipeline {
    schedule::Schedule schedule;
    /// The job's rank for each pipeline rank.
    std::vector<Rank> ranks;
    int position = 0;
    /// Of the hidden states that pass between chunks.
    nn::Shape boundary;
    /// Off, nothing but pipeline messages travels while the rank computes.
    bool overlap = true;
    at::ScalarType type = at::kFloat;
  };

  struct Hooks {
    std::function<nn::MicroBatch(int micro_batch)> load;
    UnitHooks units;
    /// When a unit has the gradients of all micro-batches.
    std::function<void(int unit)> unit_done;
  };

  /// `chunks` holds this rank's chunks, by number.
  Executor(Backend& backend, Pipeline pipeline, std::map<int, nn::Chunk> chunks, PhaseClock& clock);

  /// All passes of one step.
  void run(const Hooks& hooks) { run(training_, hooks); }
  /// The forward passes alone, in the same order.
  void run_forward(const Hooks& hooks) { run(evaluating_, hooks); }
  /// When each of those ran, by the clock.
  std::vector<schedule::Span> spans() const;

 private:
  /// The chunk that a tensor is for, and whether it is a gradient.
  using Port = std::pair<int, bool>;
  /// An action under way.
  struct Task {
    schedule::Action action;
    std::shared_ptr<Visit> visit;
    Steps steps;
    Stream::JobId sent = 0;
    schedule::Phase traffic{};

    bool done() const { return steps.empty() && sent == 0; }
  };

  struct Ran {
    schedule::Action action;
    Timer::Stamp start;
    Timer::Stamp end;
  };

  void open_pipes(Backend& backend);
  void run(const std::vector<schedule::Turn>& turns, const Hooks& hooks);
  void run(const schedule::Turn& turn, const Hooks& hooks);
  Task begin(const schedule::Action& action, const Hooks& hooks);
  /// Runs a task until it has handed communication to the stream, or is done.
  void advance(Task& task, bool alone);
  void end(const Task& task);
  at::Tensor receive(Port port, int micro_batch);

  Pipeline pipeline_;
  std::vector<schedule::Turn> training_;
  std::vector<schedule::Turn> evaluating_;
  std::vector<Ran> ran_;
  std::map<int, nn::Chunk> chunks_;
  PhaseClock& clock_;
  std::map<Port, std::unique_ptr<Pipe>> incoming_;
  std::map<Port, std::unique_ptr<Pipe>> outgoing_;
  /// Between two chunks of this rank.
  std::map<Port, std::deque<at::Tensor>> handed_on_;
  /// By chunk and micro-batch.
  std::map<std::pair<int, int>, std::shared_ptr<Visit>> visits_;
  /// By unit, the micro-batches whose gradients it has.
  std::map<int, int> finished_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace caravan::train
