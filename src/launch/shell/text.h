#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace caravan::launch::shell {

/// Bytes, each with marks above its eighth bit. The marks stay with a byte through variables, splitting and `eval`.
using Text = std::u16string;
using View = std::u16string_view;

/// Part of what stands for a value that cannot be known. Such a byte is never syntax.
inline constexpr char16_t kUnknown = 0x100;
inline constexpr char16_t kConditional = 0x200;
/// It may split a word, or be a wildcard.
inline constexpr char16_t kUnquoted = 0x400;

/// The byte at `at` as syntax, or 0 past the end.
inline char16_t peek(View text, std::size_t at) {
  return at < text.size() ? static_cast<char16_t>(text[at] & ~(kConditional | kUnquoted)) : u'\0';
}
inline bool is_one_of(char16_t c, View set) { return set.find(c) != View::npos; }
inline bool is_digit(char16_t c) { return c >= '0' && c <= '9'; }

/// Of the variable's name that `text` starts with.
inline std::size_t name_length(View text) {
  std::size_t length = 0;
  for (;; ++length) {
    const char16_t c = peek(text, length);
    if (c != '_' && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (length == 0 || !is_digit(c))) return length;
  }
}

inline Text text_of(std::string_view bytes) {
  Text text(bytes.size(), u'\0');
  std::ranges::transform(bytes, text.begin(), [](char c) { return static_cast<unsigned char>(c); });
  return text;
}
inline std::string bytes_of(View text) {
  std::string bytes(text.size(), '\0');
  std::ranges::transform(text, bytes.begin(), [](char16_t c) { return static_cast<char>(c); });
  return bytes;
}
inline Text marked(View text, char16_t marks) {
  Text result(text);
  for (char16_t& c : result) c |= marks;
  return result;
}
inline bool has_mark(View text, char16_t marks) {
  return std::ranges::any_of(text, [&](char16_t c) { return (c & marks) != 0; });
}
/// Its bytes, if they are the same however the script is started.
inline std::optional<std::string> certain(View text) {
  return has_mark(text, kUnknown | kConditional) ? std::nullopt : std::optional(bytes_of(text));
}

/// Bounds the time, the memory and the stack that one script may take.
class Budget {
 public:
  /// One unit is about a byte read or written.
  void spend(std::size_t units) {
    spent_ += units;
    if (spent_ > kMostUnits) throw InputError("the script is too long to follow; cut it down to the launch");
  }

  /// Holds one level of nesting while it lives.
  class Level {
   public:
    explicit Level(Budget& budget) : budget_(budget) {
      if (budget_.depth_ == kMostLevels) throw InputError("the script nests more than {} levels deep", kMostLevels);
      budget_.spend(kUnitsOfLevel);
      ++budget_.depth_;
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --budget_.depth_; }

   private:
    Budget& budget_;
  };

 private:
  static constexpr std::size_t kMostUnits = 30'000'000;
  static constexpr std::size_t kUnitsOfLevel = 32;
  static constexpr int kMostLevels = 200;

  std::size_t spent_ = 0;
  int depth_ = 0;
};

}  // namespace caravan::launch::shell
