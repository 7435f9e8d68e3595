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
  Trials(const SurveyContext& context, train::ProcessGroup& process_group, Index width)
      : process_group_(process_group),
        members_(process_group.group().size()),
        own_(process_group.group().index()),
        rows_(at::arange(members_, context.filled({}).options()).unsqueeze(1)),
        columns_(at::arange(width, rows_.options()).remainder_(251)) {}

  Trial all_reduce() const {
    const at::Tensor data = rows_.add(columns_).remainder_(251);
    const at::Tensor expected = data.mul(members_).add_(members_ / 2);
    data.add_(own_ % 2);
    return {[&process_group = process_group_, data] { process_group.all_reduce(data); }, data, expected};
  }

  Trial all_gather() const {
    const at::Tensor expected = rows_.add(columns_);
    const at::Tensor data = expected.mul(rows_.eq(own_));
    return {[&process_group = process_group_, data] { process_group.all_gather(data); }, data, expected};
  }

  Trial all_to_all() const {
    const at::Tensor sent = rows_.add(2 * own_).add(columns_);
    const at::Tensor arrived = sent.neg();
    return {[&process_group = process_group_, sent, arrived, ones = std::vector<Index>(members_, 1)] {
              process_group.all_to_all(sent, ones, arrived, ones);
            },
            arrived, rows_.mul(2).add(own_).add(columns_)};
  }

 private:
  train::ProcessGroup& process_group_;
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
Seconds time_calls(const SurveyContext& context, const Trial& trial, int calls) {
  context.world.barrier();
  const Stopwatch stopwatch;
  for (int i = 0; i < calls; ++i) trial.run();
  context.finish();
  return std::ranges::max(context.world.all_gather_value(stopwatch.elapsed() / calls));
}

/// Sizes grow until a call takes long enough to show the link's rate.
void trace(const SurveyContext& context, train::ProcessGroup& process_group, const Collective& collective,
           CollectiveCurve& curve) {
  const Seconds spell = context.options.spell / 4;
  Index wrong = 0;
  for (Index values = 1024; values <= context.most_values(); values *= values < (1 << 18) ? 16 : 4) {
    const Index width = values / curve.ranks;
    if (width == 0) continue;
    const Trial trial = (Trials(context, process_group, width).*collective.make)();
    Seconds time = time_calls(context, trial, 1);
    wrong += trial.result.ne(trial.expected).sum().item<Index>();
    // The first call may have been let through as a burst, so it only says how many fill a spell.
    const int calls = static_cast<int>(std::clamp(spell / time, 1.0, 50.0));
    time = time_calls(context, trial, calls);
    time = std::min(time, time_calls(context, trial, calls));
    const Bytes size(static_cast<double>(trial.result.nbytes()));
    curve.points.push_back({size, time, size * collective.crossings * (1 - 1.0 / curve.ranks) / time});
    if (time > 2 * spell && size > kMiB / 2) break;
  }
  const std::vector<Index> all = context.world.all_gather_value(wrong);
  curve.wrong_values = std::accumulate(all.begin(), all.end(), Index{0});
}

}  // namespace

std::vector<CollectiveCurve> measure_collectives(const SurveyContext& context) {
  std::vector<CollectiveCurve> curves;
  // All the groups of a level work at once, as they do in training.
  const auto measure = [&](const char* level, const std::vector<int>& ranks, std::size_t nodes) {
    if (ranks.size() < 2) return;
    const auto process_group =
        context.backend.process_group(std::vector<Rank>(ranks.begin(), ranks.end()), train::kPassCommunicator);
    for (const Collective& collective : kCollectives) {
      curves.push_back({.name = collective.name,
                        .ranks = static_cast<int>(ranks.size()),
                        .nodes = static_cast<int>(nodes),
                        .source = level});
      trace(context, *process_group, collective, curves.back());
    }
  };
  const std::size_t each = context.nodes.front().size();
  const bool even = std::ranges::all_of(context.nodes, [&](const auto& node) { return node.size() == each; });
  for (const std::vector<int>& node : context.nodes) {
    const auto own = std::ranges::find(node, context.world.index());
    if (!even || own == node.end()) continue;
    measure("node", node, 1);
    std::vector<int> across;
    for (const std::vector<int>& other : context.nodes) across.push_back(other[own - node.begin()]);
    measure("network", across, context.nodes.size());
  }
  if (!even || (each > 1 && context.nodes.size() > 1)) {
    std::vector<int> all(context.world.size());
    std::iota(all.begin(), all.end(), 0);
    measure("all", all, context.nodes.size());
  }
  return curves;
}

}  // namespace caravan::probe
