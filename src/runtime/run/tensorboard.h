#pragma once

#include <filesystem>
#include <utility>
#include <vector>

#include "runtime/run/growing_file.h"

namespace caravan::run {

/// Writes scalars as TensorBoard's event files.
class TensorBoard {
 public:
  using Scalars = std::vector<std::pair<std::string_view, double>>;

  /// Starts a new file in `folder`, and cuts the steps from `first_step` on out of the earlier ones.
  TensorBoard(const std::filesystem::path& folder, int first_step);

  void add(int step, const Scalars& scalars);

 private:
  GrowingFile file_;
};

}  // namespace caravan::run
