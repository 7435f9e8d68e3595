#include "runtime/run/saver.h"

#include "cost/goodput/goodput.h"
#include "runtime/run/resume.h"
#include "runtime/run/signals.h"

namespace caravan::run {

Saver::Saver(comm::Transport& transport, const TrainInput& input, const PlannedRun& planned, Journal* journal,
             bool has_room)
    : world_(comm::Group::world(transport)),
      input_(input),
      planned_(planned),
      journal_(journal),
      has_room_(has_room),
      writer_(transport, RunFolder::checkpoints_path(input.out)) {
  // An early first checkpoint measures the stall.
  constexpr SaveInterval kFirst{.time = Seconds(60)};
  if (const SaveInterval every = input.request->checkpoint_every.value_or(kFirst); !every.steps) interval_ = every.time;
}

Seconds Saver::best_interval() const {
  const Seconds step = planned_.plan.step_time;
  const goodput::Hazards hazards{
      .failure_rate = goodput::failure_rate(input_.request->failure_rate, alltoall::count_nodes(planned_.run.topology)),
      .restart_time = goodput::kUsualRestartTime,
      .checkpoint_time = stall_,
      .step = step};
  return expect_progress(step * planned_.run.recipe.steps, hazards).interval;
}

Saver::Due Saver::due(int step) {
  struct Status {
    bool late;
    bool writing;
    bool stop;
  };
  const std::vector<Status> all = world_.all_gather_value(
      Status{interval_ && since_saving_.elapsed() >= *interval_, writer_.busy(), stop_requested()});
  const bool writing = std::ranges::any_of(all, &Status::writing);
  const bool stop = std::ranges::any_of(all, &Status::stop);
  if (!writing) settle();
  const std::optional<int> every = input_.steps_between_saves();
  const bool periodic = every ? step % std::max(*every, 1) == 0 : all.front().late && !writing;
  return {input_.saves() && (periodic || stop), stop};
}

bool Saver::settle() {
  const auto outcome = writer_.take_outcome();
  if (!outcome) return true;
  if (journal_ != nullptr) journal_->add_checkpoint(*outcome, stall_, interval_);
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
  writer_.start(state, {request.step, describe_run(input_, planned_.run, trainer.balance_to_save(), request.guard),
                        request.retention, journal_ != nullptr ? journal_->metrics_flusher() : nullptr});
  state.clear();
  if (wait) writer_.wait();
  stall_ = stopwatch.elapsed();
  if (!input_.request->checkpoint_every) interval_ = best_interval();
  since_saving_.lap();
  return !wait || settle();
}

}  // namespace caravan::run
