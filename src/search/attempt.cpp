#include "search/attempt.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "search/pick.h"

namespace caravan::search {

Attempt attempt(const estimate::Problem& problem, const layout::LayoutChoices& fixed) {
  try {
    return {std::move(rank_for_launch(problem, fixed, 1).plans.front())};
  } catch (const InputError& refusal) {
    constexpr std::string_view kPreamble = "no layout is possible: ";
    std::string_view rule = refusal.what();
    if (rule.starts_with(kPreamble)) rule.remove_prefix(kPreamble.size());
    return {std::nullopt, std::string(rule)};
  }
}

std::optional<estimate::Plan> lean_plan(const estimate::Problem& problem, layout::LayoutChoices fixed) {
  // These choices need the least memory, short of offloading, and leave few layouts.
  fixed.fill(&layout::Layout::etp, 1);
  fixed.fill(&layout::Layout::micro_batch, 1);
  fixed.fill(&layout::Layout::offload, layout::Offload::None);
  if (!fixed.has(&layout::Layout::vpp) && !fixed.has(&layout::Layout::schedule) &&
      !fixed.has(&layout::Layout::layers_per_chunk) && !fixed.has(&layout::Layout::recomputed_per_chunk)) {
    fixed.set(&layout::Layout::vpp, 1);
    fixed.set(&layout::Layout::schedule, layout::ScheduleKind::OneFOneB);
  }
  Ranking ranking = search(problem, fixed, 1, Mode::FittingOnly);
  if (ranking.plans.empty()) return std::nullopt;
  return std::move(ranking.plans.front());
}

std::vector<int> common_sizes(int unit, int most) {
  std::vector<int> sizes;
  for (int count = 1; count <= most / unit; count += std::max(1U, std::bit_floor<unsigned>(count) / 2))
    sizes.push_back(count * unit);
  return sizes;
}

int most_gpus(const cluster::Cluster& cluster) { return cluster.gpus > 0 ? cluster.gpus : cluster::kMaxGpus / 8; }

}  // namespace caravan::search
