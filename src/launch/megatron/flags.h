#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launch/target.h"

namespace caravan::launch::megatron {

/// Arguments of Megatron-LM. Spaces part the words of a value.
struct Flags {
  std::vector<Argument> list;

  void add(std::string_view flag) { add(flag, ""); }
  template <typename Value>
  void add(std::string_view flag, const Value& value) {
    list.push_back({std::string(flag), fmt::format("{}", value)});
  }
  template <typename... Value>
  void add_if(bool condition, std::string_view flag, const Value&... value) {
    if (condition) add(flag, value...);
  }
};

}  // namespace caravan::launch::megatron
