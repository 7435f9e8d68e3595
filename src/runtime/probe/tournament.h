#pragma once

#include <utility>
#include <vector>

namespace caravan::probe {

/// The rounds in which `players` all meet once.
constexpr int rounds_for(int players) { return players - 1 + players % 2; }

/// Who meets in one round; nobody meets twice in it. This is the circle method: the last place stays and the others
/// turn. If the players are odd in number, that place is empty.
inline std::vector<std::pair<int, int>> meetings(int players, int round) {
  const int circle = rounds_for(players);
  std::vector<std::pair<int, int>> pairs;
  if (circle < players) pairs.emplace_back(round, circle);
  for (int step = 1; step <= circle / 2; ++step) {
    pairs.emplace_back((round + step) % circle, (round - step + circle) % circle);
  }
  return pairs;
}

}  // namespace caravan::probe
