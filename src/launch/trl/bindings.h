#pragma once

#include <deque>

#include "launch/named_values.h"
#include "launch/python_source.h"

namespace caravan::launch::trl {

/// Follows the names of a Python program to the expressions that they stand for: through assignments, the parameters
/// and results of its functions, its dataclasses, and argparse.
class Bindings {
 public:
  /// An expression, and where it stands.
  struct Place {
    const PythonValue* value = nullptr;
    /// Null outside any function.
    const PythonFunction* function = nullptr;
    const PythonStatement* statement = nullptr;

    Place at(const PythonValue& part) const { return {&part, function, statement}; }
  };
  struct Keyword {
    std::string key;
    Place place;
    /// Off, it is set only under a condition.
    bool is_sure = true;
  };

  /// `options` are on the program's command line.
  Bindings(const PythonSource& source, NamedValues options);

  const std::vector<Place>& calls() const { return calls_; }
  /// The last part of a call's name, as it was imported.
  std::string_view callee(const Place& call) const;
  /// As far as it can be told.
  Place followed(Place place, int depth = 0);
  /// Of a call or a dict, with what is spread into it and what is later set on the variable that holds it.
  std::vector<Keyword> keywords(const Place& place, int depth = 0);
  /// The argument of a call, by keyword or else by position. Its `value` is null if there is none.
  Place argument(const Place& call, std::string_view key, std::optional<std::size_t> position = {});

 private:
  const std::vector<PythonStatement>& statements_of(const PythonFunction* function) const;
  void gather(const Place& place);
  /// Refuses a program that takes too much work to follow.
  void spend(std::size_t steps);
  std::vector<Place> calls_of(std::string_view name);
  // Each of these gives a place without a value if it cannot tell.
  Place variable(std::string_view name, const Place& use);
  Place parameter(const PythonFunction& function, std::size_t index);
  Place member(const Place& owner, std::string_view name, int depth);
  Place option(std::string_view name);
  Place result(const Place& call, int depth);
  Place kept(PythonValue value, const Place& place);

  const PythonSource& source_;
  NamedValues options_;
  std::vector<Place> calls_;
  std::deque<PythonValue> made_;
  std::size_t steps_ = 0;
};

}  // namespace caravan::launch::trl
