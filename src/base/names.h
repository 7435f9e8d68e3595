#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace caravan {

/// An enum whose values users type. Beside it stands `names(Enum)`, which lists their spellings in order.
template <typename Enum>
concept Named = std::is_enum_v<Enum> && requires(Enum value) {
  names(value);
};

template <Named Enum>
std::string_view name_of(Enum value) {
  return names(value).at(static_cast<std::size_t>(value));
}

template <Named Enum>
std::vector<Enum> all_values() {
  std::vector<Enum> values;
  for (std::size_t i = 0; i < names(Enum{}).size(); ++i) values.push_back(static_cast<Enum>(i));
  return values;
}

template <Named Enum>
std::string join_names(const std::vector<Enum>& values, std::string_view separator = ", ") {
  std::vector<std::string> words;
  words.reserve(values.size());
  for (const Enum value : values) words.emplace_back(name_of(value));
  return join(words, separator);
}

template <Named Enum>
Enum parse_name(std::string_view text, std::string_view what) {
  const std::string typed = to_lower(trim(text));
  for (const Enum value : all_values<Enum>()) {
    if (name_of(value) == typed) return value;
  }
  throw InputError("{} is {}, but must be one of: {}", what, quote(text), join_names(all_values<Enum>()));
}

}  // namespace caravan
