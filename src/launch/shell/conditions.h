#pragma once

#include <functional>
#include <span>

#include "launch/shell/text.h"

// The shell's arithmetic, tests and patterns, on text that is already expanded. Each gives nothing for what cannot be
// decided.
namespace caravan::launch::shell {

using Truth = std::optional<bool>;

inline Truth negation(Truth a) { return a ? Truth(!*a) : a; }
inline Truth both(Truth a, Truth b) { return a == false || b == false ? false : a && b ? Truth(true) : std::nullopt; }
inline Truth either(Truth a, Truth b) { return negation(both(negation(a), negation(b))); }

/// `variable` gives the value of a name.
std::optional<std::int64_t> calculate(View expression, const std::function<Text(View)>& variable, Budget& budget);

Truth matches(View text, View pattern, Budget& budget);

struct TestWord {
  Text text;
  /// It is just a variable that the script has not set.
  bool is_unset = false;
};

/// The words of `test`, or those between its brackets.
Truth decide(std::span<const TestWord> words, bool has_patterns, Budget& budget);

}  // namespace caravan::launch::shell
