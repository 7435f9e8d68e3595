#pragma once

#include <filesystem>

#include "base/settings.h"

// Which files an output may replace. It lies here because a plan stands for the files of its model.
namespace caravan::plan {

struct Input {
  std::string flag;
  std::filesystem::path path;
};

/// Those that were given.
std::vector<Input> inputs_of(const Settings& settings);

/// Refuses to replace an input, however its path is spelt or linked, or a file that Caravan did not write, if that may
/// be an input or a slip. `words` are the command line.
void check_replacing(const std::string& flag, const std::string& path, const OutputKind& kind,
                     const std::vector<Input>& inputs, const std::vector<std::string>& words);

}  // namespace caravan::plan
