#pragma once

#include <string>
#include <string_view>
#include <vector>

// Finds the commands of a shell script without running any.
namespace caravan::launch {

struct ShellWord {
  /// Unquoted, with variables and arithmetic expanded. What cannot be known stands as it was written.
  std::string text;
  /// Off, it depends on the environment, on the script's arguments or on the output of a command.
  bool is_known = true;
  /// On, it counts only under a condition that cannot be decided.
  bool is_conditional = false;
};

/// The simple commands, in order, each without its assignments and redirections.
std::vector<std::vector<ShellWord>> commands_of(std::string_view script);

}  // namespace caravan::launch
