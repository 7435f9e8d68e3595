#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

// Finds the commands of a shell script without running any. The script is taken to be started with no arguments and
// none of its own variables set: "$@" is nothing, `${TP:-2}` is 2 and `[ -z "$TP" ]` holds, but `$1` and `$TP` by
// themselves are not known.
namespace caravan::launch {

struct ShellWord {
  /// Unquoted, with variables and arithmetic expanded. What cannot be known stands as it was written.
  std::string text;
  /// Off, it depends on the environment, on the script's arguments or on the output of a command.
  bool is_known = true;
  /// On, it counts only under a condition that cannot be decided.
  bool is_conditional = false;
  /// On, that is so even where its command runs.
  bool varies = false;
};

struct ShellScript {
  /// The simple commands, in order, each without its assignments and redirections. Functions, `eval`, `bash -c` and
  /// scripts in here-documents are followed. Tests, declarations and `echo` are left out.
  std::vector<std::vector<ShellWord>> commands;
  /// The here-documents that it writes to files, by the `text` of the word that names the file.
  std::map<std::string, std::string> files;
};

/// Passes over what is not valid shell, and refuses only a text that takes too much work to follow.
ShellScript read_script(std::string_view script);

inline std::vector<std::vector<ShellWord>> commands_of(std::string_view script) { return read_script(script).commands; }

}  // namespace caravan::launch
