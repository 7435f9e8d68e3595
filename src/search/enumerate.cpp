#include "search/enumerate.h"

#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "layout/rules.h"

namespace caravan::search {
namespace {

using layout::Axis;
using layout::Layout;
using layout::ScheduleKind;

/// Replaces each layout by one for every value of a field: the fixed one, or else all that `options` gives.
template <typename T, typename Options>
void branch(std::vector<Layout>& layouts, T Layout::*field, const std::optional<T>& fixed, Options options) {
  std::vector<Layout> branched;
  for (Layout layout : layouts) {
    for (const T value : fixed ? std::vector<T>{*fixed} : options(layout)) {
      layout.*field = value;
      branched.push_back(layout);
    }
  }
  layouts = std::move(branched);
}

std::vector<int> divisors_up_to(int value, std::int64_t most) {
  std::vector<int> values = divisors(std::max(value, 1));
  std::erase_if(values, [&](int each) { return each > std::max<std::int64_t>(most, 1); });
  return values;
}

}  // namespace

Candidates enumerate(const estimate::Problem& problem, const layout::LayoutChoices& fixed) {
  const layout::Job& job = problem.job;
  const layout::Rules& rules = problem.software.framework.rules;
  const layout::Rulebook rulebook(job, problem.model, problem.software.framework);
  const int layers = problem.model.layer_count();
  const int experts = problem.model.experts();

  Candidates candidates{{Layout{}}};
  std::vector<Layout>& layouts = candidates.layouts;
  const auto sift = [&](auto rule) {
    std::optional<std::string> first;
    std::erase_if(layouts, [&](const Layout& layout) {
      const auto broken = (rulebook.*rule)(layout);
      if (!first) first = broken;
      return broken.has_value();
    });
    if (layouts.empty() && first) candidates.obstacle = *first;
  };
  const auto degrees = [&](Axis axis, int ranks, std::int64_t most) {
    return divisors_up_to(ranks, std::ranges::count(rules.axes, axis) > 0 ? most : 1);
  };

  branch(layouts, &Layout::pp, fixed.pp, [&](const Layout&) { return degrees(Axis::Pp, job.gpus, layers + 2); });
  branch(layouts, &Layout::tp, fixed.tp, [&](const Layout& l) { return degrees(Axis::Tp, job.gpus / l.pp, 8); });
  branch(layouts, &Layout::cp, fixed.cp,
         [&](const Layout& l) { return degrees(Axis::Cp, job.gpus / l.pp / l.tp, job.seq / 4096); });
  branch(layouts, &Layout::ep, fixed.ep,
         [&](const Layout& l) { return degrees(Axis::Ep, std::gcd(job.gpus / l.pp, experts), experts); });
  branch(layouts, &Layout::etp, fixed.etp,
         [&](const Layout& l) { return degrees(Axis::Etp, job.gpus / l.pp / l.ep, experts > 0 ? l.tp : 1); });
  sift(&layout::Rulebook::broken_by_degrees);

  branch(layouts, &Layout::vpp, fixed.vpp, [&](const Layout& l) {
    std::vector<int> chunks(l.pp == 1 ? 1 : std::clamp((layers + 2) / l.pp, 1, 8));
    std::iota(chunks.begin(), chunks.end(), 1);
    return chunks;
  });
  branch(layouts, &Layout::schedule, fixed.schedule,
         [&](const Layout& l) { return std::vector{l.vpp > 1 ? ScheduleKind::Interleaved : ScheduleKind::OneFOneB}; });
  sift(&layout::Rulebook::broken_by_pipeline);

  for (Layout& layout : layouts) layout.sequence_parallel = layout.tp > 1 && fixed.sequence_parallel.value_or(true);
  // Beyond 128k tokens a larger micro-batch costs memory and gains nothing.
  branch(layouts, &Layout::micro_batch, fixed.micro_batch,
         [&](const Layout& l) { return divisors_up_to(job.global_batch / l.dp(job), (1 << 17) / job.seq); });
  sift(&layout::Rulebook::broken_by_batch);

  branch(layouts, &Layout::zero, fixed.zero, [&](const Layout& l) {
    return l.dp(job) * l.cp > 1 || l.expert_dp(job) > 1 ? rules.zero_stages : std::vector{rules.zero_stages.front()};
  });
  branch(layouts, &Layout::recompute, fixed.recompute, [&](const Layout&) { return rules.recompute; });
  branch(layouts, &Layout::offload, fixed.offload, [&](const Layout&) { return std::vector{layout::Offload::None}; });
  sift(&layout::Rulebook::broken_by_memory_savers);
  return candidates;
}

}  // namespace caravan::search
