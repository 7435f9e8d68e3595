#include "search/enumerate.h"

#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "layout/rules.h"

namespace caravan::search {
namespace {

using layout::Layout;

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

}  // namespace

Candidates enumerate(const estimate::Problem& problem, const layout::LayoutChoices& fixed) {
  const layout::Job& job = problem.job;
  const layout::Framework& framework = problem.software.framework;
  const int experts = std::max(problem.model.experts(), 1);
  const auto dp = [&](const Layout& layout) { return std::max(layout.dp(job), 1); };

  std::vector<Layout> layouts(1);
  branch(layouts, &Layout::pp, fixed.pp, [&](const Layout&) { return divisors(job.gpus); });
  branch(layouts, &Layout::ep, fixed.ep, [&](const Layout& layout) { return divisors(std::gcd(dp(layout), experts)); });
  branch(layouts, &Layout::micro_batch, fixed.micro_batch, [&](const Layout& layout) {
    std::vector<int> sizes = divisors(std::max(job.global_batch / dp(layout), 1));
    // Beyond this a larger micro-batch costs memory and gains nothing.
    constexpr std::int64_t kMostTokens = 1 << 17;
    std::erase_if(sizes, [&](int size) { return size > 1 && std::int64_t{size} * job.seq > kMostTokens; });
    return sizes;
  });
  // With one copy of each weight there is nothing for ZeRO to share.
  branch(layouts, &Layout::zero, fixed.zero, [&](const Layout& layout) {
    return dp(layout) > 1 ? framework.zero_stages : std::vector{framework.zero_stages.front()};
  });
  branch(layouts, &Layout::recompute, fixed.recompute, [&](const Layout&) { return framework.recompute; });

  Candidates candidates;
  for (const Layout& layout : layouts) {
    const auto rule = layout::broken_rule(layout, job, problem.model, framework);
    if (!rule) candidates.layouts.push_back(layout);
    if (rule && candidates.obstacle.empty()) candidates.obstacle = *rule;
  }
  return candidates;
}

}  // namespace caravan::search
