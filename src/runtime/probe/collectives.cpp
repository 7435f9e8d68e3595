#include <ATen/ops/arange.h>

#include <numeric>

#include "runtime/probe/survey_context.h"

namespace caravan::probe {
namespace {

using cluster::CollectiveCurve;

/// One collective at one size, with what it should leave in `result`.
struct Trial {
  std::function<void()> run;
  at::Tensor result;
  at::Tensor expected;
};

/// Makes trials on a row for each member. Values are small whole numbers, so that their sums are exact.
class Trials {
 public:
  Trials(const Rig& rig, train::Channel& channel, Index width)
      : channel_(channel),
        members_(channel.group().size()),
        own_(channel.group().index()),
        rows_(at::arange(members_, rig.filled({}).options()).unsqueeze(1)),
        columns_(at::arange(width, rows_.options()).remainder_(251)) {}

  Trial all_reduce() const {
    const at::Tensor data = rows_.add(columns_).remainder_(251);
    const at::Tensor expected = data.mul(members_).add_(members_ / 2);
    data.add_(own_ % 2);
    return {[&channel = channel_, data] { channel.all_reduce(data); }, data, expected};
  }

  Trial all_gather() const {
    const at::Tensor expected = rows_.add(columns_);
    const at::Tensor data = expected.mul(rows_.eq(own_));
    return {[&channel = channel_, data] { channel.all_gather(data); }, data, expected};
  }

  Trial all_to_all() const {
    const at::Tensor sent = rows_.add(2 * own_).add(columns_);
    const at::Tensor arrived = sent.neg();
    return {[&channel = channel_, sent, arrived, ones = std::vector<Index>(members_, 1)] {
              channel.all_to_all(sent, ones, arrived, ones);
            },
            arrived, rows_.mul(2).add(own_).add(columns_)};
  }

 private:
  train::Channel& channel_;
  int members_;
  int own_;
  at::Tensor rows_;
  at::Tensor columns_;
};

struct Collective {
  const char* name;
  Trial (Trials::*make)() const;
  /// How often each value crosses a member's link.
  int crossings;
};
constexpr Collective kCollectives[] = {{"all_reduce", &Trials::all_reduce, 2},
                                       {"all_gather", &Trials::all_gather, 1},
                                       {"alltoall", &Trials::all_to_all, 1}};

/// Of one call, on the slowest rank.
Seconds time_calls(const Rig& rig, const Trial& trial, int calls) {
  rig.world.barrier();
  const Stopwatch stopwatch;
  for (int i = 0; i < calls; ++i) trial.run();
  rig.finish();
  return std::ranges::max(rig.world.collect(stopwatch.elapsed() / calls));
}

/// Sizes grow until a call takes long enough to show the link's rate.
void trace(const Rig& rig, train::Channel& channel, const Collective& collective, CollectiveCurve& curve) {
  const Seconds spell = rig.options.spell / 4;
  Index wrong = 0;
  for (Index values = 1024; values <= rig.most_values(); values *= values < (1 << 18) ? 16 : 4) {
    const Index width = values / curve.ranks;
    if (width == 0) continue;
    const Trial trial = (Trials(rig, channel, width).*collective.make)();
    Seconds time = time_calls(rig, trial, 1);
    wrong += trial.result.ne(trial.expected).sum().item<Index>();
    // The first call may have been let through as a burst, so it only says how many fill a spell.
    const int calls = static_cast<int>(std::clamp(spell / time, 1.0, 50.0));
    time = time_calls(rig, trial, calls);
    time = std::min(time, time_calls(rig, trial, calls));
    const Bytes size(static_cast<double>(trial.result.nbytes()));
    curve.points.push_back({size, time, size * collective.crossings * (1 - 1.0 / curve.ranks) / time});
    if (time > 2 * spell && size > kMiB / 2) break;
  }
  const std::vector<Index> all = rig.world.collect(wrong);
  curve.wrong_values = std::accumulate(all.begin(), all.end(), Index{0});
}

}  // namespace

std::vector<CollectiveCurve> measure_collectives(const Rig& rig) {
  std::vector<CollectiveCurve> curves;
  // All the groups of a level work at once, as they do in training.
  const auto measure = [&](const char* level, const std::vector<int>& ranks, std::size_t nodes) {
    if (ranks.size() < 2) return;
    const auto channel = rig.backend.channel(std::vector<Rank>(ranks.begin(), ranks.end()), train::kPassLane);
    for (const Collective& collective : kCollectives) {
      curves.push_back({.name = collective.name,
                        .ranks = static_cast<int>(ranks.size()),
                        .nodes = static_cast<int>(nodes),
                        .source = level});
      trace(rig, *channel, collective, curves.back());
    }
  };
  const std::size_t each = rig.nodes.front().size();
  const bool even = std::ranges::all_of(rig.nodes, [&](const auto& node) { return node.size() == each; });
  for (const std::vector<int>& node : rig.nodes) {
    const auto own = std::ranges::find(node, rig.world.index());
    if (!even || own == node.end()) continue;
    measure("node", node, 1);
    std::vector<int> across;
    for (const std::vector<int>& other : rig.nodes) across.push_back(other[own - node.begin()]);
    measure("network", across, rig.nodes.size());
  }
  if (!even || (each > 1 && rig.nodes.size() > 1)) {
    std::vector<int> all(rig.world.size());
    std::iota(all.begin(), all.end(), 0);
    measure("all", all, rig.nodes.size());
  }
  return curves;
}

}  // namespace caravan::probe
