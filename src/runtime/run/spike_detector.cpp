#include "runtime/run/spike_detector.h"

#include <algorithm>

#include "base/checksum.h"

namespace caravan::run {
namespace {

constexpr int kMaxCount = 1'000'000'000;
/// The smoothed loss is the mean of this many steps, and from then on forgets at the same rate.
constexpr int kSmoothingSteps = 10;
/// Fewer high losses in a row may be only hard batches.
constexpr int kSpikeSteps = 3;
/// A loss shows the harm of earlier updates, so a rollback undoes at least this many before the first high one.
constexpr int kStepsBeforeSpike = 5;

std::optional<Validation> validation_from(const Field& stored) {
  if (!stored.present()) return std::nullopt;
  return Validation{static_cast<int>(stored["step"].integer({1, kMaxCount})), stored["loss"].number(-1, 1e300)};
}

/// The number of samples, and a few from all over them.
std::string validation_fingerprint(const data::Dataset& data) {
  const std::int64_t count = data.validation_samples();
  std::string targets;
  for (std::int64_t i = 0; i < count; i += count / 16 + 1) targets += join(data.validation_sample(i).targets);
  return fmt::format("{}:{}", count, checksum(targets));
}

}  // namespace

Watching choose_watching(const TrainRequest& request, int steps, const data::Dataset& data, bool has_checkpoints) {
  const bool has_validation = data.has_validation();
  Watching watching{
      .steps = steps,
      .evaluate_every = request->eval_every.value_or(has_validation ? std::clamp(steps / 20, 10, 1000) : 0),
      .target_loss = request->target_loss,
      .on_spike = request->on_spike,
      .spike_size = request->spike_size,
      .on_worsening = request->on_worsening,
      .patience = request->patience,
      .max_rollbacks = request->max_rollbacks,
      .validation = has_validation ? validation_fingerprint(data) : ""};
  if (watching.evaluate_every > 0 && !has_validation)
    throw InputError("--eval-every is {}, but there is nothing to evaluate; add --validation", watching.evaluate_every);
  if (watching.evaluate_every == 0) {
    constexpr std::string_view kNeeds = "but that needs --validation, and --eval-every above 0";
    if (request.has(&TrainSettings::on_worsening))
      throw InputError("--on-worsening is {}, {}", quote(name_of(watching.on_worsening)), kNeeds);
    if (request.has(&TrainSettings::patience)) throw InputError("--patience is {}, {}", watching.patience, kNeeds);
  }
  const bool turns_back = watching.on_spike == Reaction::Rollback;
  if (!has_checkpoints && (turns_back || watching.on_worsening != Reaction::Warn)) {
    throw InputError("{} is {}, which needs checkpoints, but --checkpoint-every is 0",
                     turns_back ? "--on-spike" : "--on-worsening",
                     quote(name_of(turns_back ? watching.on_spike : watching.on_worsening)));
  }
  return watching;
}

SpikeDetector::SpikeDetector(const Watching& watching, const std::optional<Field>& stored) : watching_(watching) {
  if (!stored) return;
  const auto count = [&](std::string_view key) { return static_cast<int>((*stored)[key].integer({0, kMaxCount})); };
  smoothed_ = (*stored)["smoothed_loss"].number(-1, 1e300);
  smoothed_steps_ = count("smoothed_steps");
  high_steps_ = count("high_steps");
  calm_ = (*stored)["calm_loss"].number(-1, 1e300);
  if (const Field lowest = (*stored)["lowest_loss"]; lowest.present()) {
    lowest_ = lowest.number(-1, 1e300);
    low_step_ = count("low_step");
  }
  for (const Field& spike : (*stored)["spikes"].items())
    spikes_.push_back(
        {static_cast<int>(spike["first_step"].integer({1, kMaxCount})), spike["calm_loss"].number(-1, 1e300)});
  rollbacks_ = count("rollbacks");
  skipped_ = count("skipped_batches");
  // Losses on other data say nothing about these.
  if ((*stored)["validation_data"].text(watching.validation) != watching.validation) return;
  if (const Field initial = (*stored)["initial_validation_loss"]; initial.present())
    initial_ = initial.number(-1, 1e300);
  last_ = validation_from((*stored)["last_validation"]);
  best_ = validation_from((*stored)["best_validation"]);
  worse_ = count("worse_evaluations");
}

Json SpikeDetector::to_json() const {
  return Json::object({{"smoothed_loss", smoothed_},
                       {"smoothed_steps", smoothed_steps_},
                       {"high_steps", high_steps_},
                       {"calm_loss", calm_},
                       {"lowest_loss", lowest_},
                       {"low_step", low_step_},
                       {"spikes", caravan::to_json(spikes_)},
                       {"validation_data", watching_.validation},
                       {"initial_validation_loss", initial_},
                       {"last_validation", caravan::to_json(last_)},
                       {"best_validation", caravan::to_json(best_)},
                       {"worse_evaluations", worse_},
                       {"rollbacks", rollbacks_},
                       {"skipped_batches", skipped_}});
}

void SpikeDetector::observe(int step, double loss, std::optional<double> validation_loss) {
  // A spike that the run was let to go on from sets the new level.
  if (high_steps_ == kSpikeSteps) high_steps_ = smoothed_steps_ = 0;
  if (high_steps_ == 0) calm_ = smoothed_;
  high_steps_ = smoothed_steps_ > 0 && loss > calm_ + watching_.spike_size ? high_steps_ + 1 : 0;
  smoothed_steps_ = std::min(smoothed_steps_ + 1, kSmoothingSteps);
  smoothed_ += (loss - smoothed_) / smoothed_steps_;
  std::erase_if(spikes_, [&](const Spike& spike) {
    return smoothed_steps_ == kSmoothingSteps && smoothed_ <= spike.calm_loss + watching_.spike_size / 2;
  });
  if (high_steps_ == kSpikeSteps) spikes_.push_back({step - kSpikeSteps + 1, calm_});
  watch_for_slow_rise(step);

  if (!validation_loss) return;
  last_ = {step, *validation_loss};
  const bool better = !best_ || last_->loss < best_->loss;
  worse_ = better ? 0 : worse_ + 1;
  if (better) best_ = last_;
}

void SpikeDetector::watch_for_slow_rise(int step) {
  if (smoothed_steps_ < kSmoothingSteps || high_steps_ > 0 || !spikes_.empty()) return;
  lowest_ = std::min(lowest_.value_or(smoothed_), smoothed_);
  if (smoothed_ <= *lowest_ + watching_.spike_size) low_step_ = step;
  if (smoothed_ <= *lowest_ + 2 * watching_.spike_size) return;
  spikes_.push_back({low_step_ + 1, *lowest_});
  risen_at_ = step;
}

std::optional<std::string> SpikeDetector::slow_rise(int step) const {
  if (step != risen_at_) return std::nullopt;
  return fmt::format("the smoothed loss has risen from {:.4f} to {:.4f} at step {}", lowest_.value(), smoothed_, step);
}

std::optional<std::string> SpikeDetector::spike(int step) const {
  if (high_steps_ < kSpikeSteps) return std::nullopt;
  return fmt::format("the loss spiked: steps {} to {} were all more than {:g} above {:.4f}", step - kSpikeSteps + 1,
                     step, watching_.spike_size, calm_);
}

std::optional<std::string> SpikeDetector::worsening(int step) const {
  const bool warned = watching_.on_worsening == Reaction::Warn && worse_ > watching_.patience;
  if (worse_ < watching_.patience || warned || !last_ || !best_ || last_->step != step) return std::nullopt;
  return fmt::format("the validation loss is {:.4f} at step {}, and for {} has not beaten the {:.4f} of step {}",
                     last_->loss, step, counted(worse_, "evaluation"), best_->loss, best_->step);
}

std::optional<Ending> SpikeDetector::completion(int step) const {
  if (const auto target = watching_.target_loss) {
    const bool reached = watching_.evaluate_every > 0 ? last_ && last_->step == step && last_->loss <= *target
                                                      : smoothed_steps_ > 0 && smoothed_ <= *target;
    if (reached) return Ending::Target;
  }
  const Reaction reaction = watching_.on_worsening;
  if (worsening(step) && (reaction == Reaction::Stop || (reaction == Reaction::Rollback && !may_roll_back())))
    return Ending::Worsened;
  return step >= watching_.steps ? std::optional(Ending::Finished) : std::nullopt;
}

int SpikeDetector::before_spike(int step) const { return std::max(step - high_steps_ - kStepsBeforeSpike, 0); }

std::vector<int> SpikeDetector::steps_before_spikes(int step) const {
  std::vector<int> steps;
  const auto add = [&](int first_step) {
    steps.insert(steps.end(), {first_step - 1, first_step - 1 - kStepsBeforeSpike});
  };
  for (const Spike& spike : spikes_) add(spike.first_step);
  if (high_steps_ > 0) add(step - high_steps_ + 1);
  if (lowest_ && spikes_.empty() && smoothed_ > *lowest_ + watching_.spike_size) add(low_step_ + 1);
  return steps;
}

std::optional<std::string> SpikeDetector::regression() const {
  if (!initial_ || !last_ || last_->loss <= *initial_) return std::nullopt;
  return fmt::format("training has raised the validation loss, from {:.4f} before the first step to {:.4f} at step {}",
                     *initial_, last_->loss, last_->step);
}

void SpikeDetector::describe(Outcome& outcome, const std::vector<int>& saved) const {
  outcome.spikes = spikes_;
  for (Spike& spike : outcome.spikes) {
    for (const int margin : {0, kStepsBeforeSpike}) {
      const auto found = std::ranges::find_if(saved, [&](int step) { return step + margin < spike.first_step; });
      if (found != saved.end()) spike.checkpoint_step = *found;
    }
  }
  outcome.initial_validation = initial_;
  outcome.target_loss = watching_.target_loss;
  outcome.last_validation = last_;
  outcome.best_validation = best_;
  outcome.rollbacks = rollbacks_;
}

SpikeDetector SpikeDetector::rolled_back(int steps, const std::optional<Field>& stored) const {
  SpikeDetector earlier(watching_, stored);
  earlier.initial_ = initial_;
  earlier.rollbacks_ = rollbacks_ + 1;
  earlier.skipped_ = skipped_ + steps;
  return earlier;
}

}  // namespace caravan::run
