#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include "run/request.h"

namespace caravan::run {

/// The `--out` folder of a run, which one rank writes.
class RunFolder {
 public:
  /// Refuses a folder that cannot be made or written, or that another run is using.
  static void check(const std::string& path);
  /// Refuses a trace that cannot be written, or would replace another result. It may lie in a folder still to be made.
  static void check_trace(const std::string& path, const std::string& trace);
  static std::string model_path(const std::string& path) { return std::filesystem::path(path) / "final"; }
  static std::string metrics_path(const std::string& path) { return std::filesystem::path(path) / "metrics.jsonl"; }
  static std::string loads_path(const std::string& path) { return std::filesystem::path(path) / "expert_loads.csv"; }
  static std::string report_path(const std::string& path) { return std::filesystem::path(path) / "report.html"; }
  static std::string checkpoints_path(const std::string& path) { return std::filesystem::path(path) / "checkpoints"; }
  static std::string saves_path(const std::string& path) { return std::filesystem::path(path) / "saves.jsonl"; }
  static std::string record_path(const std::string& path) { return std::filesystem::path(path) / "run.json"; }
  static std::string tensorboard_path(const std::string& path) { return std::filesystem::path(path) / "tensorboard"; }
  static std::string rolled_back_path(const std::string& path) {
    return std::filesystem::path(path) / "rolled_back.jsonl";
  }
  /// Where the model is written, before `publish_model`.
  static std::string draft_path(const std::string& path) { return model_path(path) + ".partial"; }

  static std::string earlier_path(const std::string& path) { return std::filesystem::path(path) / "earlier"; }
  /// All that a run may leave, except its finished model.
  static std::vector<std::string> results_of(const std::string& path);
  /// The one of those that `file` is, or lies in.
  static std::optional<std::string> result_holding(const std::string& path, const std::string& file);
  /// An empty folder is not, nor one of checkpoints that holds none yet. Those are used as they are.
  static bool is_occupied(const std::string& result);
  /// Differs once another run has started, saved or ended in the folder.
  static std::string state(const std::string& path);

  /// Lasts until it is destroyed or the process ends.
  class Lock {
   public:
    /// Makes the folder, and keeps other runs out of it.
    explicit Lock(const std::string& path);
    Lock(const std::string& path, int operation);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    int descriptor_;
  };

  /// The caller holds the lock. For a run from step 1, what an earlier run left moves to `earlier/N/`, except its
  /// model, which this run may start from and may never replace.
  RunFolder(const std::string& path, int first_step);

  /// Cuts off the steps from `first_step` on, which will be made again, and a line that a crash left unfinished. They
  /// are added to the file `keep_in`.
  void cut_metrics(int first_step, const std::optional<std::string>& keep_in) const;

  /// Makes the draft the model. The one that it replaces joins the metrics of its own run.
  void publish_model() const;

 private:
  void set_earlier_run_aside() const;

  std::filesystem::path path_;
};

// A run moves earlier results in `--out` aside. These refuse one that would move anything else.

/// For a run from step 1.
void refuse_foreign_results(const std::string& out);
/// For any run that is going to write a model.
void refuse_foreign_model(const std::string& out);
/// An input may lie in `final/`, which stays until the run has ended, but in no other result.
void refuse_inputs_among_results(TrainRequest request);

}  // namespace caravan::run
