#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace caravan::launch::python {

struct Token {
  enum class Type : std::uint8_t { Word, Number, String, Sign };

  Type type = Type::Sign;
  std::string_view text;
  /// The next token that is not inside this one's brackets.
  std::size_t next = 0;
};

/// `rest` starts with neither a space nor a comment.
Token token_at(std::string_view rest);

/// Nothing for an f-string with fields, or an escape that is not simple.
std::optional<std::string> characters_of(std::string_view token);

}  // namespace caravan::launch::python
