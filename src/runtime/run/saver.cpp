#include "runtime/run/saver.h"

#include <cmath>

#include "runtime/run/resume.h"
#include "runtime/run/signals.h"

namespace caravan::run {

Saver::Saver(comm::Transport& transport, const TrainInput& input, const train::Run& run, Journal* journal,
             bool has_room)
    : world_(comm::Group::world(transport)),
      input_(input),
      run_(run),
      journal_(journal),
      has_room_(has_room),
      writer_(transport, RunFolder::checkpoints_path(input.out)) {}

Seconds Saver::interval() const {
  constexpr Seconds kShortest{60};
  if (input_.saving.every_time) return *input_.saving.every_time;
  if (!stall_) return kShortest;  // the first one measures what a checkpoint costs
  // Young's interval: the time spent saving equals the work that failures are expected to undo.
  constexpr double kThousandDays = 1000 * 86400.0;
  const double between_failures = kThousandDays / input_.saving.failure_rate / alltoall::count_nodes(run_.topology);
  Seconds best(std::sqrt(2 * stall_->value() * between_failures));
  // The default rate counts faults of the hardware alone, and would leave hours at risk on a few nodes.
  constexpr Seconds kLongest{30 * 60};
  if (!input_.saving.failure_rate_given) best = std::min(best, std::max(kLongest, 100 * *stall_));
  return std::max({kShortest, 2 * writing_, best});
}

Saver::Due Saver::due(int step) {
  const TrainInput::Saving& saving = input_.saving;
  struct Status {
    bool late;
    bool writing;
    bool stop;
  };
  const std::vector<Status> all =
      world_.all_gather_value(Status{since_saving_.elapsed() >= interval(), writer_.busy(), stop_requested()});
  const bool writing = std::ranges::any_of(all, &Status::writing);
  const bool stop = std::ranges::any_of(all, &Status::stop);
  if (!writing) settle();
  const bool periodic =
      saving.every_steps ? step % std::max(*saving.every_steps, 1) == 0 : all.front().late && !writing;
  return {saving.enabled() && (periodic || stop), stop};
}

bool Saver::settle() {
  const auto outcome = writer_.take_outcome();
  if (!outcome) return true;
  writing_ = outcome->time;
  if (journal_ != nullptr) journal_->add_checkpoint(*outcome, *stall_);
  return outcome->failure.empty();
}

bool Saver::save(train::Trainer& trainer, const Request& request, bool wait) {
  const Stopwatch stopwatch;
  settle();
  wait = wait || !has_room_;
  std::vector<train::Fragment> state = trainer.state_to_save();
  for (train::Fragment& fragment : state) {
    fragment.values = fragment.values.to(at::kCPU, at::kFloat, /*non_blocking=*/false, /*copy=*/!wait);
  }
  writer_.start(state, {request.step, describe_run(input_, run_, trainer.balance_to_save(), request.guard),
                        request.retention, journal_ != nullptr ? journal_->metrics_flusher() : nullptr});
  state.clear();
  if (wait) writer_.wait();
  stall_ = stopwatch.elapsed();
  since_saving_.lap();
  return !wait || settle();
}

}  // namespace caravan::run
