#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace caravan {

struct Subprocess {
  /// The first names the program, which is looked for in PATH.
  std::vector<std::string> words;
  /// Without it, the program shares our standard input.
  std::optional<std::string> input;
  /// Otherwise it shares our standard error.
  bool capture_errors = false;
  /// A program that prints more is killed.
  std::size_t max_output = std::numeric_limits<std::size_t>::max();
  /// Ends the error of a program that cannot be started.
  std::string advice;

  struct Outcome {
    /// As waitpid gives it.
    int status = 0;
    /// Longer than `max_output` if the program was killed for that.
    std::string output;
    /// Only their start, if they are long.
    std::string errors;
  };

  /// Waits for the program's end. Throws RunError if it cannot be started.
  Outcome run() const;
};

}  // namespace caravan
