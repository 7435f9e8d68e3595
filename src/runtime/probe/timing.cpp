#include "runtime/probe/timing.h"

#include <algorithm>
#include <array>

#include "base/stopwatch.h"

namespace caravan::probe {
namespace {

constexpr Seconds kSpell{0.02};

template <typename Spell>
Seconds median_spell(const comm::Group& world, Spell spell) {
  std::array<Seconds, 3> means{};
  for (Seconds& mean : means) {
    world.barrier();
    for (const Seconds time : world.all_gather_value(spell())) mean += time / world.size();
  }
  std::sort(means.begin(), means.end());
  return means[1];
}

}  // namespace

Seconds time_local(const comm::Group& world, const std::function<void()>& work) {
  work();
  return median_spell(world, [&] {
    const Stopwatch stopwatch;
    int repeats = 0;
    for (; repeats == 0 || stopwatch.elapsed() < kSpell; ++repeats) work();
    return stopwatch.elapsed() / repeats;
  });
}

Seconds time_collective(const comm::Group& world, const std::function<void()>& work) {
  const auto run = [&](int repeats) {
    const Stopwatch stopwatch;
    for (int i = 0; i < repeats; ++i) work();
    return stopwatch.elapsed() / repeats;
  };
  work();
  const Seconds once = world.all_gather_value(run(1)).front();
  const int repeats = static_cast<int>(std::clamp(kSpell / once, 1.0, 200.0));
  return median_spell(world, [&] { return run(repeats); });
}

}  // namespace caravan::probe
