#include "schedule/schedule.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <tuple>

namespace caravan::schedule {
namespace {

constexpr std::string_view kLetters = "FBIW";

}  // namespace

std::string to_string(const Action& action) {
  return fmt::format("{}{}{}{}", action.chunk, kLetters[static_cast<int>(action.pass)], action.micro_batch,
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
  if (read(token.substr(0, letter), action.chunk) && read(token.substr(letter + 1), action.micro_batch)) return action;
  return std::nullopt;
}

std::optional<std::string> find_fault(const Schedule& schedule) {
  std::vector<std::optional<Pass>> seen(action_count(schedule));
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    for (const Action& action : schedule.actions[rank]) {
      const bool exists = action.chunk >= 0 && action.chunk < schedule.chunks() && action.micro_batch >= 0 &&
                          action.micro_batch < schedule.micro_batches;
      if (!exists || schedule.rank_of_chunk[action.chunk] != rank) {
        return fmt::format("{} does not belong on rank {}", to_string(action), rank);
      }
      std::optional<Pass>& entry = seen[action_index(schedule, action)];
      if (entry) return fmt::format("{} stands twice", to_string(action));
      entry = action.pass;
    }
  }
  for (int chunk = 0; chunk < schedule.chunks(); ++chunk) {
    for (int micro_batch = 0; micro_batch < schedule.micro_batches; ++micro_batch) {
      for (const Pass pass : {Pass::Forward, Pass::Backward}) {
        const Action action{chunk, pass, micro_batch};
        if (!seen[action_index(schedule, action)]) return fmt::format("{} is missing", to_string(action));
      }
      const Action weight{chunk, Pass::Weight, micro_batch};
      const bool split = seen[action_index(schedule, {chunk, Pass::Input, micro_batch})] == Pass::Input;
      if (split != seen[action_index(schedule, weight)].has_value()) {
        return fmt::format("{} {}", to_string(weight), split ? "is missing" : "follows a whole backward pass");
      }
    }
  }
  const std::vector<Action> stuck = walk(schedule, [](int, std::span<const Action>) {});
  if (!stuck.empty()) return fmt::format("deadlock: {} can never start", to_string(stuck.front()));
  return std::nullopt;
}

std::vector<Turn> turns_of(const Schedule& schedule, int rank) {
  /// The end of an action's turn, its rank, and its place in a pair.
  using Order = std::tuple<int, int, int>;
  std::vector<Order> orders(action_count(schedule));
  const auto order_of = [&](const Action& action) -> Order& { return orders[action_index(schedule, action)]; };
  std::vector<int> free_at(schedule.ranks());
  std::vector<Turn> turns;
  std::vector<std::pair<Order, Action>> incoming;
  walk(schedule, [&](int of, std::span<const Action> together) {
    int& now = free_at[of];
    for (const Action& action : together) {
      const auto needed = dependency(action, schedule.chunks());
      if (!needed) continue;
      now = std::max(now, std::get<0>(order_of(*needed)));
      if (of == rank && schedule.rank_of_chunk[needed->chunk] != rank) incoming.emplace_back(order_of(*needed), action);
    }
    for (const Action& action : together) now += action.pass == Pass::Backward ? 2 : 1;
    int place = 0;
    for (const Action& action : together) order_of(action) = {now, of, place++};
    if (of == rank) turns.push_back({{}, {together.begin(), together.end()}});
  });

  std::ranges::sort(incoming, {}, &std::pair<Order, Action>::first);
  auto turn = turns.begin();
  for (const auto& [sent, action] : incoming) {
    while (order_of(turn->actions.front()) < sent) ++turn;
    turn->receives.push_back(action);
  }
  return turns;
}

}  // namespace caravan::schedule
