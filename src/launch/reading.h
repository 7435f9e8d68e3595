#pragma once

#include <optional>
#include <string>
#include <vector>

#include "estimate/plan.h"
#include "model/config.h"
#include "plan/stated_run.h"

// Reads a user's launch, without running any of it.
namespace caravan::launch {

/// A file that may be a launch, and what the user has said beside it.
struct LaunchText {
  std::string path;
  std::string text;
  /// The size of the job, for a launch whose batch depends on it.
  std::optional<int> gpus;
};

/// One of a framework's own arguments, as its users write it.
struct Argument {
  std::string name;
  /// Empty for a switch.
  std::string value;
};
/// Those that set the layout and the software, which is settled. It refuses nothing.
using ArgumentsOf = std::vector<Argument> (*)(const estimate::Problem& problem, const estimate::Plan& plan);

struct StatedLaunch {
  /// It states the framework, and a MODEL if the launch names a preset, a folder or an id.
  plan::StatedRun run;
  /// The model, if the launch spells it out.
  std::optional<model::Config> config;
  /// Each argument that may bear on the cost and was not understood, as it stands in the launch.
  std::vector<std::string> unread;
  /// For a kind of launch that has other arguments than the export.
  ArgumentsOf arguments = nullptr;
};

/// Recognises the framework by content, and refuses a file that is no launch.
StatedLaunch read_launch(const std::string& path, std::optional<int> gpus);

}  // namespace caravan::launch
