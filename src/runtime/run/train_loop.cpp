#include "runtime/run/train_loop.h"

#include <cmath>

#include "runtime/nn/chunk.h"
#include "runtime/run/checkpointer.h"
#include "runtime/run/launch.h"
#include "runtime/run/signals.h"
#include "runtime/train/model_folder.h"

namespace caravan::run {
namespace {

std::string explain_divergence(int step, const train::StepResult& result) {
  const auto cause = fmt::format("step {} has loss {} and gradient norm {}", step, result.loss, result.gradient_norm);
  if (step == 1) return cause + ", before any update; check the starting weights and the config";
  return "training diverged: " + cause + "; try a lower --lr";
}

/// A rank saves its share of the weights and of both moments, which is at most what it holds of them.
bool has_room_for_a_copy(const PlannedRun& planned, const TrainInput& input) {
  const estimate::Plan& plan = planned.plan;
  return input.on_gpu || std::ranges::all_of(plan.stages, [&](const estimate::Stage& stage) {
           return stage.memory.weights + stage.memory.optimizer < plan.headroom;
         });
}

}  // namespace

TrainLoop::TrainLoop(train::Backend& backend, const TrainInput& input, const PlannedRun& planned,
                     train::Checkpoint* checkpoint)
    : backend_(backend),
      input_(input),
      planned_(planned),
      watching_(input.watching),
      world_(comm::Group::world(backend.transport())),
      detector_(input.watching, stored_detector(checkpoint)),
      began_anew_(checkpoint == nullptr),
      inherited_step_(checkpoint != nullptr ? checkpoint->step() : 0) {
  load(checkpoint);
}

void TrainLoop::load(train::Checkpoint* checkpoint) {
  if (trainer_) trainer_->await_updates();
  train::Trainer& trainer = trainer_.emplace(backend_, planned_.run, *input_.data);
  std::optional<train::Checkpoint> parent;
  if (input_.parent && checkpoint == nullptr) parent.emplace(input_.parent->path());
  const train::Start start{input_.weights.get(), parent ? &*parent : nullptr, input_.takes_parents_state(),
                           input_.teacher_weights.get()};
  if (checkpoint != nullptr) {
    trainer.restore(*checkpoint, stored_balance(*checkpoint, input_, planned_.run), start);
  } else {
    trainer.initialize(start);
  }
  step_ = loaded_step_ = checkpoint != nullptr ? checkpoint->step() : 0;
  world_.barrier();
}

ExitCode TrainLoop::run(Logger* logger) try {
  logger_ = logger;
  checkpointer_.emplace(world_.transport(), input_, planned_, logger, has_room_for_a_copy(planned_, input_));
  world_.barrier();  // rank 0 has put the folder in order
  if (logger != nullptr) logger->note_spikes(detector_);
  if (step_ == 0 && watching_.evaluate_every > 0) evaluate_start();
  catch_stop_requests();
  while (true) {
    if (const auto ending = detector_.completion(step_)) return complete(*ending);
    if (const auto code = advance()) return *code;
  }
} catch (const std::exception& error) {
  if (logger != nullptr) logger->record_end(Ending::Failed, error.what());
  throw;
}

void TrainLoop::warn(const std::string& trouble) const {
  if (logger_ != nullptr) logger_->warn(trouble);
}

Resumption TrainLoop::find_earlier(int last_step) const {
  Resumption earlier = find_checkpoint(world_, input_, last_step);
  for (const std::string& trouble : earlier.warnings) warn(trouble);
  return earlier;
}

void TrainLoop::evaluate_start() {
  const Stopwatch stopwatch;
  const std::optional<double> loss = trainer_->evaluate();
  if (!loss || !std::isfinite(*loss)) return;  // the first step names the fault
  detector_.observe_initial(*loss);
  if (logger_ != nullptr) logger_->add_initial({loss, stopwatch.elapsed()});
}

std::optional<ExitCode> TrainLoop::advance() {
  const int last_sound_step = detector_.before_spike(step_);
  const train::StepResult result = trainer_->step(++step_, detector_.skipped());
  if (!std::isfinite(result.loss + result.gradient_norm))
    return react_to_spike(Ending::Diverged, explain_divergence(step_, result), last_sound_step);

  const Stopwatch stopwatch;
  const std::optional<double> validation = watching_.evaluates(step_) ? trainer_->evaluate() : std::nullopt;
  if (validation && !std::isfinite(*validation)) {
    const auto cause = fmt::format("training diverged: step {} has validation loss {}", step_, *validation);
    return react_to_spike(Ending::Diverged, cause, last_sound_step);
  }
  const int spikes = detector_.unrecovered_spikes();
  detector_.observe(step_, result.loss, validation);
  if (logger_ != nullptr) logger_->add(step_, result, {validation, stopwatch.elapsed()});
  if (logger_ != nullptr && detector_.unrecovered_spikes() != spikes) logger_->note_spikes(detector_);

  if (const auto spike = detector_.spike(step_)) {
    if (watching_.on_spike != Reaction::Warn) return react_to_spike(Ending::Spiked, *spike, last_sound_step);
    warn(*spike);
  }
  if (const auto rise = detector_.slow_rise(step_)) warn(*rise);
  if (const auto worsening = detector_.worsening(step_)) {
    if (watching_.on_worsening == Reaction::Rollback && detector_.may_roll_back())
      return roll_back(Ending::Failed, *worsening, detector_.best().value().step);
    warn(*worsening);
  }
  return detector_.completion(step_) ? std::nullopt : save_if_due();
}

std::optional<ExitCode> TrainLoop::react_to_spike(Ending ending, const std::string& cause, int last_sound_step) {
  if (watching_.on_spike != Reaction::Rollback) return end_early(ending, cause);
  if (detector_.may_roll_back()) return roll_back(ending, cause, last_sound_step);
  return end_early(ending, fmt::format("{}. The run has had its {} (--max-rollbacks)", cause,
                                       counted(detector_.rollbacks(), "rollback")));
}

std::optional<ExitCode> TrainLoop::roll_back(Ending ending, const std::string& cause, int last_sound_step) {
  checkpointer_->settle();
  const Resumption earlier = find_earlier(last_sound_step);
  train::Checkpoint* const checkpoint = earlier.checkpoint.get();
  if (checkpoint == nullptr && (!began_anew_ || !earlier.damaged.empty())) {
    return end_early(ending, fmt::format("{}. There is no sound checkpoint of step {} or before to roll back to", cause,
                                         last_sound_step));
  }
  const int from = step_;
  load(checkpoint);
  detector_ = detector_.rolled_back(from - step_, stored_detector(checkpoint));
  rollback_unsaved_ = true;
  if (logger_ != nullptr) {
    train::undo_checkpoints_after(RunFolder::checkpoints_path(input_.out), step_, [&](int step) {
      return step <= inherited_step_ &&
             (input_.request.has(&TrainSettings::keep_checkpoints) || std::ranges::count(input_.kept, step) > 0);
    });
    inherited_step_ = std::min(inherited_step_, step_);
    logger_->roll_back(from, step_, cause);
    logger_->note_spikes(detector_);
  }
  world_.barrier();
  return std::nullopt;
}

train::Retention TrainLoop::retention() const {
  train::Retention retention{
      input_.request->keep_checkpoints, input_.checkpoints_to_spare(), {}, detector_.steps_before_spikes(step_)};
  if (watching_.on_spike != Reaction::Warn) retention.back_to = detector_.before_spike(step_);
  if (const auto best = detector_.best(); best && watching_.on_worsening != Reaction::Warn)
    retention.reaching.push_back(best->step);
  std::ranges::copy(input_.kept, std::back_inserter(retention.reaching));
  return retention;
}

bool TrainLoop::save(bool wait) {
  const ExpertLoads loads = trainer_->recent_loads();
  try {
    if (logger_ != nullptr) logger_->write_loads(loads);
  } catch (const Error& error) {
    warn(error.what());
  }
  rollback_unsaved_ = false;
  return checkpointer_->save(*trainer_, {{step_, detector_.skipped(), detector_.to_json()}, retention()}, wait);
}

std::optional<ExitCode> TrainLoop::save_if_due() {
  const auto [due, stop] = checkpointer_->due(step_);
  const auto best = detector_.best();
  const bool keeps_best = watching_.on_worsening != Reaction::Warn && best && best->step == step_;
  const bool saved = (due || keeps_best || rollback_unsaved_) && save(stop);
  if (!stop) return std::nullopt;
  return end_early(Ending::Stopped,
                   fmt::format("the run was stopped after step {}{}", step_,
                               saved ? "; the same command resumes it" : ", which was not saved"),
                   due && !saved ? ExitCode::Failed : ExitCode::Stopped);
}

Logger::Closing TrainLoop::closing(Ending ending, std::string cause) {
  checkpointer_->settle();
  trainer_->await_updates();
  return {ending, std::move(cause), detector_, trainer_->last_step(), trainer_->recent_loads()};
}

ExitCode TrainLoop::end_early(Ending ending, const std::string& cause, ExitCode code) {
  Logger::Closing last = closing(ending, cause);
  if (logger_ == nullptr) return code;
  complain(cause);
  logger_->close(std::move(last));
  return code;
}

int TrainLoop::load_best() {
  const int best = detector_.best().value().step;
  const Resumption earlier = find_earlier(best);
  if (earlier.checkpoint && earlier.checkpoint->step() == best) {
    load(earlier.checkpoint.get());
  } else {
    warn(fmt::format("step {} has no sound checkpoint, so the model is that of step {}", best, step_));
  }
  return step_;
}

bool TrainLoop::write_model() {
  const train::Run& run = input_.run;
  // A tensor that came in fp32 among narrower ones stays so.
  const bool as_stored =
      input_.weights && !run.model_args.lora && (!input_.request->save_type || input_.saves_quantised());
  const bool keeps_small_changes = run.type == at::kFloat && !input_.saves_quantised();
  train::NamedTensors tensors = trainer_->tensors_to_save([&](const nn::Piece& piece, const at::Tensor& values) {
    return train::values_to_save(piece, values, as_stored ? input_.weights->type_of(piece) : input_.save_type(),
                                 keeps_small_changes);
  });
  if (std::ranges::min(world_.all_gather_value(train::all_finite(tensors) ? 1 : 0)) == 0) return false;
  const std::string folder = RunFolder::draft_path(input_.out);
  nn::Parameters whole_model;
  nn::declare_whole_model(run.model, run.model_args, whole_model);
  const train::StoredWeights* const like = input_.saves_quantised() ? input_.weights.get() : nullptr;
  tensors = train::in_stored_form(world_, std::move(tensors), whole_model, like);
  if (like != nullptr) tensors = like->quantise_alike(std::move(tensors));
  if (run.model_args.lora) {
    train::save_adapter(world_, tensors, *run.model_args.lora, input_.base, folder);
  } else {
    train::save_weights(world_, tensors, folder);
  }
  if (logger_ == nullptr) return true;
  if (!run.model_args.lora)
    train::save_config(input_.config_json, run.model_args.tensors, input_.save_type(), like != nullptr, folder);
  train::save_companions(input_.companions, folder);
  logger_->publish_model();
  return true;
}

ExitCode TrainLoop::complete(Ending ending) {
  if (logger_ != nullptr && ending == Ending::Target) logger_->reach_target();
  // The checkpoint comes first, since the model can be made from it.
  const bool saved = !input_.saves() || step_ == loaded_step_ || save(true);
  Logger::Closing last = closing(ending, "");
  if (const auto regression = detector_.regression(); regression && ending != Ending::Worsened) warn(*regression);
  if (logger_ != nullptr && input_.saves())
    train::make_room(RunFolder::checkpoints_path(input_.out), retention(), result_sizes(input_).model);
  last.model_step = ending == Ending::Worsened ? load_best() : step_;
  if (!write_model()) {
    return end_early(Ending::Diverged,
                     fmt::format("training diverged: step {} left weights that are not finite", step_));
  }
  if (logger_ != nullptr) logger_->close(std::move(last));
  return saved ? ExitCode::Done : ExitCode::Failed;
}

}  // namespace caravan::run
