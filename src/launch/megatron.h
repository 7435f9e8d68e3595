#pragma once

#include "launch/architecture.h"

namespace caravan::launch {

/// Arguments of Megatron-LM, each a flag with its values.
struct Flags {
  std::vector<std::vector<std::string>> lines;

  template <typename... Values>
  void add(std::string_view flag, const Values&... values) {
    lines.push_back({std::string(flag), fmt::format("{}", values)...});
  }
  template <typename... Values>
  void add_if(bool condition, std::string_view flag, const Values&... values) {
    if (condition) add(flag, values...);
  }
};

void add_model(const Subject& subject, const Architecture& architecture, Flags& flags);

}  // namespace caravan::launch
