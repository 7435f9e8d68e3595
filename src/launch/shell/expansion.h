#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "launch/shell/syntax.h"

namespace caravan::launch::shell {

/// A variable's elements. A scalar has one.
using Value = std::vector<Text>;
/// Cheap to copy, as each branch of an undecided condition does. The positional parameters are the variable "@".
using Variables = std::map<std::string, std::shared_ptr<const Value>>;

/// What the variables hold if it is not known which of two branches was taken. Where a variable differs, it holds the
/// words of both, as conditional.
Variables merged(Variables one, const Variables& other, Budget& budget);

/// Turns words as they were written into their values.
class Expander {
 public:
  explicit Expander(Budget& budget) : budget_(budget) {}

  Variables variables;
  /// The names that the script assigns somewhere. On a path that passes none of those places, they are empty.
  std::set<std::string> own_names;

  void set(const std::string& name, Value value);
  Value get(const std::string& name);

  /// Split, as a command's arguments are.
  std::vector<Text> fields(std::span<const Text> words);
  /// Not split, as the value in an assignment is.
  Text whole(View word);
  /// The same, with its unquoted bytes marked.
  Text pattern(View word);
  Text body(const HereDocument& document);
  std::optional<std::int64_t> arithmetic(View expression);

  /// Whether the word is just a variable that has no value.
  bool is_unset(View word) const;

 private:
  enum class Quoting { None, Double, Document };

  Text expand(View word, Quoting quoting);
  /// These give nothing for what cannot be known.
  std::optional<Text> substitute(View piece, Quoting quoting);
  std::optional<Text> parameter(View inside, Quoting quoting);
  std::optional<Text> output_of(View script);

  Budget& budget_;
};

}  // namespace caravan::launch::shell
