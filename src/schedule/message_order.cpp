#include "schedule/message_order.h"

#include <algorithm>
#include <tuple>

namespace caravan::schedule {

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
      const auto needed = dependency(action, schedule.stages());
      if (!needed) continue;
      now = std::max(now, std::get<0>(order_of(*needed)));
      if (of == rank && schedule.rank_of_stage[needed->stage] != rank) incoming.emplace_back(order_of(*needed), action);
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
