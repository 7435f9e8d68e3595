#pragma once

#include <string>
#include <string_view>

// What torchtitan's own names stand for.
namespace caravan::launch::torchtitan {

/// A named size of a model.
struct Flavor {
  std::string_view package;
  std::string_view name;
  /// Its longest sequence, which is also its default.
  int context = 0;
  /// The nearest of our presets, and the members of JSON in which its config differs.
  std::string_view preset;
  std::string_view changes;
};

/// By names in any case. Null if there is none.
const Flavor* find_flavor(std::string_view package, std::string_view name);
/// What follows "models" in the dotted name of a function.
std::string_view package_in(std::string_view function);

/// A Python function `recipe` that sets what one of torchtitan's config functions does, as far as that bears on the
/// cost. Empty for a function that is not known.
std::string recipe_source(std::string_view function);

}  // namespace caravan::launch::torchtitan
