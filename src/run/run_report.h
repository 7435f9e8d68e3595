#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/report/document.h"
#include "estimate/plan.h"
#include "estimate/problem.h"
#include "plan/step.h"
#include "run/history.h"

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
void list_columns(Columns<Validation>& columns);

/// A rise of the loss that has not been undone.
struct Spike {
  int first_step = 0;
  /// The smoothed loss before it.
  double calm_loss = 0;
  /// Of the checkpoint to go back to.
  std::optional<int> checkpoint_step;
};
void list_columns(Columns<Spike>& columns);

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
};
void list_columns(Columns<Outcome>& columns);

/// By one start. A step's times are means over the steps after the first, which also warms up.
struct Measured {
  Seconds step_time;
  double tokens_per_s = 0;
  schedule::PhaseTimes phases;
  Bytes peak_memory;
  /// How long saving and evaluating held up the training.
  Seconds stall_time;
  Seconds evaluation_time;
};
void list_columns(Columns<Measured>& columns);

/// By layer, each expert's tokens in a step.
using ExpertLoads = std::map<int, std::vector<double>>;

/// What `train` prints, and what its page shows.
struct TrainResult {
  int steps = 0;
  std::string folder;
  std::string model_folder;
  std::string report_file;
  Outcome outcome;
  /// Why the run stopped early; empty if it finished.
  std::string failure;

  /// They must outlive it. Null for a run that was found complete, which has no page made.
  const estimate::Problem* problem = nullptr;
  const estimate::Plan* plan = nullptr;
  /// Nothing if this start made no whole step.
  std::optional<Measured> measured;
  History history;
  plan::LastStep last_step;
  /// Empty for a model without experts.
  ExpertLoads loads;
};
void list_columns(Columns<TrainResult>& columns);
void compose(Document& document, const TrainResult& result);

}  // namespace caravan::run
