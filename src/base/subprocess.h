#pragma once

#include <optional>
#include <string>
#include <vector>

namespace caravan {

struct Subprocess {
  /// The first names the program, which is looked for in PATH.
  std::vector<std::string> words;
  /// Without it, the program shares our standard input.
  std::optional<std::string> input;
  /// Ends the error of a program that cannot be started.
  std::string advice;

  struct Outcome {
    /// As waitpid gives it.
    int status = 0;
    std::string output;
  };

  /// Waits for the program's end. Throws RunError if it cannot be started.
  Outcome run() const;
};

}  // namespace caravan
