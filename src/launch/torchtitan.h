#pragma once

#include "launch/architecture.h"

namespace caravan::launch {

/// Python lines to be put together into a module.
struct Python {
  std::vector<std::string> imports;
  std::string body;
};

/// Keyword arguments of a call, one to a line.
struct Keywords {
  std::string text;

  template <typename Value>
  void add(std::string_view name, const Value& value) {
    text += fmt::format("        {}={},\n", name, value);
  }
  /// "    `variable` = `function`(...)"
  std::string assigned(std::string_view variable, std::string_view function) const {
    return fmt::format("    {} = {}(\n{}    )\n", variable, function, text);
  }
};

/// The body of a function of `parallelism` that returns the model's config.
Python torchtitan_model(const Subject& subject, const Architecture& architecture);

}  // namespace caravan::launch
