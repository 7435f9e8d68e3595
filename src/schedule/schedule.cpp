#include "schedule/schedule.h"

#include <fmt/core.h>

#include <charconv>

namespace caravan::schedule {
namespace {

constexpr std::string_view kLetters = "FBIW";

}  // namespace

std::string to_string(const Action& action) {
  return fmt::format("{}{}{}{}", action.stage, kLetters[static_cast<int>(action.pass)], action.micro_batch,
                     action.paired ? "+" : "");
}

std::optional<Action> parse_action(std::string_view token) {
  const std::size_t letter = token.find_first_of(kLetters);
  if (letter == std::string_view::npos) return std::nullopt;
  const auto read = [](std::string_view digits, int& value) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    return error == std::errc() && end == digits.end() && value >= 0;
  };
  Action action{.pass = static_cast<Pass>(kLetters.find(token[letter])), .paired = token.ends_with('+')};
  if (action.paired) token.remove_suffix(1);
  if (read(token.substr(0, letter), action.stage) && read(token.substr(letter + 1), action.micro_batch)) return action;
  return std::nullopt;
}

}  // namespace caravan::schedule
