#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_writer.h"
#include "estimate/plan.h"

namespace caravan::run {

/// How a start of a run ended. The first three leave a model. A lost one was killed, and could not say so itself.
enum class Ending { Finished, Target, Worsened, Stopped, Diverged, Spiked, Failed, Lost };
constexpr auto names(Ending /*tag*/) {
  return std::to_array<std::string_view>(
      {"finished", "target", "worsened", "stopped", "diverged", "spiked", "failed", "lost"});
}

struct Validation {
  int step = 0;
  double loss = 0;
};
Json validation_json(const std::optional<Validation>& validation);

/// A rise of the loss that has not been undone.
struct Spike {
  int first_step = 0;
  /// The smoothed loss before it.
  double calm_loss = 0;
  /// Of the checkpoint to go back to.
  std::optional<int> checkpoint_step;
};
Json spikes_json(const std::vector<Spike>& spikes);

struct RunWarning {
  /// The steps that had been made.
  int step = 0;
  std::string text;
};
/// Unless it is there already.
void add_warning(std::vector<RunWarning>& warnings, RunWarning warning);

struct Outcome {
  Ending ending{};
  /// The step whose weights the model has.
  std::optional<int> model_step;
  std::optional<double> target_loss;
  /// Over all starts of the run.
  std::optional<Seconds> time_to_target;
  /// Before the first step.
  std::optional<double> initial_validation;
  std::optional<Validation> last_validation;
  std::optional<Validation> best_validation;
  int rollbacks = 0;
  std::vector<Spike> spikes;
  /// Of all starts.
  std::vector<RunWarning> warnings;
  /// Of the last start: how long saving and evaluating held up the training.
  Seconds stall_time;
  Seconds evaluation_time;
};

/// A line for each thing that there is to say.
std::string outcome_text(const Outcome& outcome);
Json with_outcome(Json object, const Outcome& outcome);

/// What a finished run measured. Times are means over the steps after the first, which also warms up.
struct RunSummary {
  int steps = 0;
  double first_loss = 0;
  double last_loss = 0;
  Seconds step_time;
  schedule::PhaseTimes phases;
  Bytes peak_memory;
  std::string model_folder;
  std::string report_file;
  Outcome outcome;
};

/// Those that took a microsecond or more, or were predicted to.
std::vector<schedule::Phase> phases_of(const RunSummary& run, const estimate::Plan& predicted);

/// On a GPU the measured memory is that of tensors alone, and so is the predicted one beside it.
std::string run_text(const RunSummary& run, const estimate::Plan& predicted, const layout::Job& job, bool on_gpu);
Json run_json(const RunSummary& run, const estimate::Plan& predicted, const layout::Job& job);

}  // namespace caravan::run
