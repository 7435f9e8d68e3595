#pragma once

#include <optional>

#include "launch/statements.h"

// Megatron-LM's arguments, under the keys by which its parser stores them and its logs print them.
namespace caravan::launch::megatron {

struct Key {
  enum class Kind {
    Switch,
    /// A whole number from 1 up.
    Size,
    /// A whole number from 0 up.
    Count,
    Number,
    Text,
    /// It takes any number of words.
    List
  };
  Kind kind = Kind::Switch;
  bool shapes_model = false;
};

/// Nothing for a key that says nothing of the model or the run's settings.
std::optional<Key> find_key(std::string_view name);

/// Adds what Megatron-LM takes for each argument that is left out. The dispatcher and the grouped GEMM are as they were
/// before 0.21, which changed both.
void add_defaults(Statements& stated);

/// Whether a flag that has no such key leaves the cost as it is priced.
bool is_passed_over(std::string_view flag);

}  // namespace caravan::launch::megatron
