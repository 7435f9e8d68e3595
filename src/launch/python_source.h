#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// Reads a Python file without running it. Any text is taken, in time and memory that are linear in its size.
namespace caravan::launch {

struct PythonValue {
  /// A tuple or a set is a `List`, and `dict(a=1)` a `Dict`. A `Name` is one that no literal is bound to, with its
  /// attributes and literal subscripts. An `Operation` has an operand that is no literal.
  enum class Kind : std::uint8_t { Unknown, None, Boolean, Number, Text, List, Dict, Name, Call, Operation };

  Kind kind = Kind::Unknown;
  /// As it was written, on one line, and cut short if it is long.
  std::string source;
  /// Of a `Text`, its characters; of a `Name` or a `Call`, the dotted name; of an `Operation`, the operator.
  std::string text;
  /// Of a `Number`; of a `Boolean`, 1 or 0.
  double number = 0;
  /// A list's items, a call's positional arguments, or operands. Of an `Unknown`, the parts that could be read.
  std::vector<PythonValue> items;
  /// A call's keyword arguments or a dict's entries, each with its `key`.
  std::vector<PythonValue> keywords;
  /// "**" for a mapping that is spread and not known.
  std::string key;

  /// Whether it is made of literals alone.
  bool is_literal() const;
  /// Null if there is none.
  const PythonValue* keyword(std::string_view name) const;
  /// What follows the last dot of `text`.
  std::string_view last_name() const;
};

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

/// The result of an `Operation` whose operands have become literals; any other value as it is. The operands of "if"
/// are in the order in which they are written.
PythonValue folded(PythonValue value);

}  // namespace caravan::launch
