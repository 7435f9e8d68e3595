#pragma once

#include "launch/target.h"

namespace caravan::launch::megatron {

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

}  // namespace caravan::launch::megatron
