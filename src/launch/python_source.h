#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "launch/python_value.h"

// Reads a Python file without running it. Any text is taken, in time and memory that are linear in its size.
namespace caravan::launch {

struct PythonStatement {
  enum class Kind : std::uint8_t { Assignment, Expression, Return };

  Kind kind = Kind::Expression;
  /// "x", "config.training.steps", or `options["packing"]`. `a, b = 1, 2` is two statements; `x += 1` is `x = x + 1`.
  /// A loop assigns an `Unknown` to its variables.
  std::string target;
  PythonValue value;
  /// It is in a loop, or under a condition that cannot be decided. One that cannot be reached is left out.
  bool is_conditional = false;
};

/// A function, or the body of a class.
struct PythonFunction {
  std::string name;
  /// The defaults, each with its parameter as `key`; `Unknown` where there is none.
  std::vector<PythonValue> parameters;
  std::vector<PythonStatement> statements;
};

struct PythonSource {
  /// Those outside any function; `if __name__ == "__main__"` holds.
  std::vector<PythonStatement> statements;
  /// Nested ones too.
  std::vector<PythonFunction> functions;
  /// From each imported name to what it stands for: "Config" to "trl.SFTConfig".
  std::map<std::string, std::string, std::less<>> imports;

  /// The last of that name; null if there is none.
  const PythonFunction* function(std::string_view name) const;
  /// All of them, at any depth: the module's first, then each function's.
  std::vector<const PythonValue*> calls() const;
};

PythonSource read_python(std::string_view text);

}  // namespace caravan::launch
