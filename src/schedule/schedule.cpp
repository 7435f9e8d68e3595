#include "schedule/schedule.h"

#include <fmt/core.h>

#include <charconv>

namespace caravan::schedule {

std::string to_string(const Action& action) {
  return fmt::format("{}{}{}", action.stage, action.pass == Pass::Forward ? 'F' : 'B', action.micro_batch);
}

std::optional<Action> parse_action(std::string_view token) {
  const std::size_t letter = token.find_first_of("FB");
  if (letter == std::string_view::npos) return std::nullopt;
  const auto read = [](std::string_view digits, int& value) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    return error == std::errc() && end == digits.end() && value >= 0;
  };
  Action action{.pass = token[letter] == 'F' ? Pass::Forward : Pass::Backward};
  if (read(token.substr(0, letter), action.stage) && read(token.substr(letter + 1), action.micro_batch)) return action;
  return std::nullopt;
}

std::optional<Action> dependency(const Action& action, int stages) {
  const auto [stage, pass, micro_batch] = action;
  if (pass == Pass::Forward) return stage == 0 ? std::nullopt : std::optional(Action{stage - 1, pass, micro_batch});
  return stage == stages - 1 ? Action{stage, Pass::Forward, micro_batch} : Action{stage + 1, pass, micro_batch};
}

}  // namespace caravan::schedule
