#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What a Python expression stands for, as far as that can be told without running it.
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

/// The result of an `Operation` whose operands have become literals; any other value as it is. The operands of "if"
/// are in the order in which they are written.
PythonValue folded(PythonValue value);

namespace python {

PythonValue made(PythonValue::Kind kind, std::string text = {}, std::vector<PythonValue> items = {});
/// An `Unknown` if the number is not finite.
PythonValue made(PythonValue::Kind kind, double number);
PythonValue joined(PythonValue::Kind kind, std::string_view text, PythonValue left, PythonValue right);
/// Nothing unless it is a literal.
std::optional<bool> truth_of(const PythonValue& value);

}  // namespace python
}  // namespace caravan::launch
