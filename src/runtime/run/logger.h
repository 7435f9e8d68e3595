#pragma once

#include <set>

#include "estimate/plan.h"
#include "run/run_report.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/run_record.h"
#include "runtime/run/spike_detector.h"
#include "runtime/run/tensorboard.h"
#include "runtime/run/train_plan.h"
#include "runtime/train/checkpoint_writer.h"

namespace caravan::run {

/// Rank 0's record of a run: the metrics, the progress lines, the summary and the reports.
class Logger {
 public:
  struct Start {
    /// Since 1970, when the command began.
    Seconds time;
    int first_step = 1;
    int threads = 1;
    /// They have been printed.
    std::vector<std::string> warnings;
  };
  Logger(const PlannedRun& planned, const TrainInput& input, const Start& start);

  /// Prints it, and keeps it for the record and the report.
  void warn(const std::string& trouble);
  /// Records the spikes that have not recovered.
  void note_spikes(const SpikeDetector& detector);

  struct Evaluation {
    /// Nothing after a step that had none.
    std::optional<double> loss;
    Seconds time;
  };
  /// Before the first step.
  void add_initial(const Evaluation& evaluation);
  void add(int step, const train::StepResult& result, const Evaluation& evaluation);
  /// `stall` is how long it held up the training, and `interval` the time until the next, if they go by the clock.
  void add_checkpoint(const train::CheckpointWriter::Outcome& outcome, Seconds stall, std::optional<Seconds> interval);
  /// For any thread to call before a checkpoint gets its name, so that no crash leaves one without its steps' metrics.
  std::function<void()> metrics_flusher();
  void roll_back(int from_step, int to_step, const std::string& cause);
  /// Stops the clock for the time to quality.
  void reach_target();
  void publish_model();
  /// As `caravan balance` reads them.
  void write_loads(const ExpertLoads& loads) const;

  struct Closing {
    Ending ending{};
    /// Why the run has no model; empty if it has one.
    std::string cause;
    SpikeDetector detector;
    schedule::MeasuredStep last_step;
    ExpertLoads loads;
    std::optional<int> model_step;
  };
  /// Records the end, and writes the loads, the trace and the page.
  void close(Closing closing);
  void record_end(Ending ending, const std::string& cause);

  /// Once it is closed.
  const TrainResult& result() const { return result_; }

 private:
  bool made_steps() const { return steps_made_ > 0; }
  Measured means() const;
  /// Cuts the steps from `first_step` on out of the files.
  void rewind(int first_step, const std::optional<std::string>& keep_in);
  void show_progress(int step, const train::StepResult& result, std::optional<double> validation_loss);
  void keep_warning(const std::string& trouble);
  void write_reports();

  const PlannedRun& planned_;
  const TrainInput& input_;
  Seconds started_;
  RunFolder folder_;
  RunRecord record_;
  /// This start's entry in the record.
  Json entry_;
  Json rollbacks_ = Json::list();
  /// This start's.
  Json warnings_ = Json::list();
  std::set<std::string> warned_;
  std::optional<GrowingFile> metrics_;
  std::optional<TensorBoard> board_;
  GrowingFile saves_;
  TrainResult result_;
  Measured sums_;
  /// By this start, with those that were rolled back.
  int steps_made_ = 0;
  Seconds last_time_;
  Stopwatch quiet_;
};

}  // namespace caravan::run
