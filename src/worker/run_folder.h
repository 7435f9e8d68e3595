#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "base/json_writer.h"

namespace caravan::worker {

/// The `--out` folder of a run, which one rank writes.
class RunFolder {
 public:
  /// Refuses a folder that cannot be made or written.
  static void check(const std::string& path);
  static std::string model_path(const std::string& path) { return std::filesystem::path(path) / "final"; }

  /// Makes the folder. What an earlier run left in it moves to `earlier/N/`.
  explicit RunFolder(const std::string& path);

  /// Adds a line to metrics.jsonl.
  void record(const Json& metrics);

 private:
  std::filesystem::path metrics_path_;
  std::ofstream metrics_;
};

}  // namespace caravan::worker
