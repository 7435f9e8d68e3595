#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/spelling.h"
#include "base/units.h"

namespace caravan {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = std::min(text.find(separator, at), text.size());
    pieces.push_back(trim(text.substr(at, end - at)));
    at = end + 1;
  }
  return pieces;
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  std::string joined;
  for (const std::string& word : words) {
    if (&word != &words.front()) joined += separator;
    joined += word;
  }
  return joined;
}

std::string join(const std::vector<int>& numbers, std::string_view separator) {
  std::vector<std::string> words;
  words.reserve(numbers.size());
  for (const int number : numbers) words.push_back(std::to_string(number));
  return join(words, separator);
}

std::string counted(std::int64_t count, std::string_view noun) {
  std::string text = with_commas(count) + " " + std::string(noun);
  if (count != 1) text += noun.ends_with("ch") ? "es" : "s";
  return text;
}

std::string printable(std::string_view text) {
  std::string safe;
  safe.reserve(text.size());
  for (const unsigned char c : text) {
    // U+0080 to U+009F are controls too, and terminals obey them.
    const bool wide_control = c >= 0x80 && c < 0xa0 && safe.ends_with('\xc2');
    if (wide_control) safe.pop_back();
    safe += wide_control || c < 0x20 || c == 0x7f ? '?' : static_cast<char>(c);
  }
  return safe;
}

std::string escape_controls(std::string_view text) {
  std::string safe;
  safe.reserve(text.size());
  for (const unsigned char c : text) {
    const bool wide_control = c >= 0x80 && c < 0xa0 && safe.ends_with('\xc2');
    if (wide_control) safe.pop_back();
    if (wide_control || c == 0x7f || (c < 0x20 && c != '\n' && c != '\t')) {
      safe += fmt::format("\\u{:04x}", c);
    } else {
      safe += static_cast<char>(c);
    }
  }
  return safe;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 120;
  std::size_t cut = kLongest;
  const auto inside_character = [&] { return (static_cast<unsigned char>(text[cut]) & 0xc0U) == 0x80; };
  while (cut < text.size() && cut < kLongest + 3 && inside_character()) ++cut;
  std::string quoted = "'";
  quoted += printable(text.substr(0, cut));
  quoted += text.size() > cut ? "...'" : "'";
  return quoted;
}

namespace {

/// The shortest few that have all of `typed`'s words and more, or are its plural. Each is quoted.
std::vector<std::string> fuller_names(const std::string& typed, std::vector<std::string> known) {
  constexpr std::size_t kMost = 3;
  const auto words = split(typed, '-');
  std::erase_if(known, [&](const std::string& name) {
    const std::string lower = to_lower(name);
    const auto own = split(lower, '-');
    const auto is_there = [&](std::string_view word) { return std::ranges::count(own, word) > 0; };
    return lower != typed + 's' && (own.size() <= words.size() || !std::ranges::all_of(words, is_there));
  });
  std::ranges::stable_sort(known, {}, &std::string::size);
  known.erase(std::unique(known.begin(), known.end()), known.end());
  known.resize(std::min(known.size(), kMost));
  for (std::string& name : known) name = quote(name);
  return known;
}

}  // namespace

std::string suggestion(std::string_view word, const std::vector<std::string>& known) {
  const std::string typed = to_lower(word.substr(0, 100));
  const std::size_t limit = 2 + typed.size() / 4;
  const bool differs_in_case =
      std::ranges::any_of(known, [&](const std::string& name) { return to_lower(name) == typed; });
  if (const std::vector<std::string> fuller = fuller_names(typed, known); !differs_in_case && !fuller.empty())
    return fmt::format("; did you mean {}?", join(fuller, " or "));
  std::pair best(limit, false);
  std::string hint;
  for (const std::string& candidate : known) {
    const std::string lower = to_lower(candidate);
    // Of two that are as near, one with the same letters wins: "pt" is "tp" rather than "pp".
    const std::pair distance(edit_distance(typed, lower, limit), !std::ranges::is_permutation(typed, lower));
    if (distance >= best) continue;
    best = distance;
    hint = "; did you mean " + quote(candidate) + "?";
  }
  return hint;
}

}  // namespace caravan
