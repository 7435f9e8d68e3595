#pragma once

#include <filesystem>

#include "layout/layout.h"

namespace caravan::tune {

/// `--out`. One `tune` at a time may have it, together with the trial that it has started.
class Folder {
 public:
  /// Refuses a folder in which it would replace files that are not its own.
  explicit Folder(const std::string& path);
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::filesystem::path& path() const { return path_; }
  std::string runs() const { return path_ / "runs.csv"; }
  std::string plan_file() const { return path_ / "plan.json"; }

  /// Refuses `flags` that differ from those of its trials, if it has any that have run; otherwise it keeps them.
  void hold_to(const std::string& flags, bool has_trials) const;
  /// Of the trials that have a folder.
  std::vector<int> trial_numbers() const;
  /// Writes texts of random words as JSON lines, enough for a few steps of the job, and returns their absolute path.
  std::string make_up_data(const layout::Job& job) const;

 private:
  std::filesystem::path path_;
  int lock_ = -1;
};

}  // namespace caravan::tune
