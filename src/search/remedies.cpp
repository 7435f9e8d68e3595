#include "search/remedies.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"
#include "search/attempt.h"

namespace caravan::search {
namespace {

std::optional<Remedy> try_change(std::string change, estimate::Problem problem, const layout::Job& job,
                                 layout::Offload offload = layout::Offload::None) {
  problem.job = job;
  auto plan = lean_plan(problem, layout::LayoutChoices().set(&layout::Layout::offload, offload));
  if (!plan) return std::nullopt;
  return Remedy{std::move(change), job, std::move(*plan)};
}

std::optional<Remedy> more_gpus(const estimate::Problem& problem) {
  for (const int gpus : common_sizes(problem.cluster.gpus_per_node, most_gpus(problem.cluster))) {
    layout::Job job = problem.job;
    job.gpus = gpus;
    if (job.gpus <= problem.job.gpus) continue;
    if (auto remedy = try_change("more GPUs", problem, job)) return remedy;
    if (job.global_batch % job.gpus == 0) continue;
    job.global_batch = round_up(job.global_batch, job.gpus);
    if (auto remedy = try_change("more GPUs and a larger batch", problem, job)) return remedy;
  }
  return std::nullopt;
}

std::optional<Remedy> shorter_sequences(const estimate::Problem& problem) {
  constexpr int kShortest = 128;
  layout::Job job = problem.job;
  for (job.seq /= 2; job.seq >= kShortest; job.seq /= 2) {
    if (auto remedy = try_change("shorter sequences", problem, job)) return remedy;
  }
  return std::nullopt;
}

/// Beyond this many, only the common sizes are tried.
constexpr int kMostSizesInARow = 256;

/// What the user's degrees make every size a multiple of; above `most` if they need more than that.
int least_multiple(const layout::LayoutChoices& fixed, int most) {
  const auto capped = [&](std::int64_t value) { return std::min<std::int64_t>(value, most + 1); };
  const std::int64_t dense = capped(std::int64_t{fixed->tp} * fixed->cp);
  const std::int64_t expert = capped(std::int64_t{fixed->ep} * fixed->etp);
  return static_cast<int>(capped(capped(std::lcm(dense, expert)) * fixed->pp));
}

struct Sizes {
  std::vector<int> common;
  /// In increasing order, the common ones among them.
  std::vector<int> all;
};

Sizes sizes_to_try(const cluster::Cluster& cluster, const layout::LayoutChoices& fixed) {
  const int most = most_gpus(cluster);
  const int least = least_multiple(fixed, most);
  const auto unit =
      static_cast<int>(std::min<std::int64_t>(std::lcm<std::int64_t>(least, cluster.gpus_per_node), most));
  Sizes sizes;
  for (int gpus = least; gpus < std::min(cluster.gpus_per_node, unit); gpus += least) sizes.common.push_back(gpus);
  for (const int gpus : common_sizes(unit, most)) sizes.common.push_back(gpus);
  if (sizes.common.back() < most / unit * unit) sizes.common.push_back(most / unit * unit);

  sizes.all = sizes.common;
  for (int count = 1; count <= std::min(kMostSizesInARow, most / unit); ++count) sizes.all.push_back(count * unit);
  std::ranges::sort(sizes.all);
  sizes.all.erase(std::unique(sizes.all.begin(), sizes.all.end()), sizes.all.end());
  return sizes;
}

}  // namespace

std::vector<Remedy> find_remedies(const estimate::Problem& problem) {
  if (auto remedy = try_change("another layout", problem, problem.job)) return {*remedy};
  std::vector<Remedy> remedies;
  if (problem.limits.headroom > 0) {
    estimate::Problem full = problem;
    full.limits.headroom = 0;
    if (auto remedy = try_change("--headroom 0, at the risk of running out of memory", full, problem.job))
      remedies.push_back(*remedy);
  }
  if (auto remedy = try_change("offloading", problem, problem.job, layout::Offload::Optimizer))
    remedies.push_back(*remedy);
  if (auto remedy = more_gpus(problem)) remedies.push_back(*remedy);
  if (auto remedy = shorter_sequences(problem)) remedies.push_back(*remedy);
  return remedies;
}

layout::Job smallest_job(estimate::Problem problem, const layout::LayoutChoices& fixed, Batch batch) {
  const int asked = problem.job.global_batch;
  const auto on = [&](int gpus) -> const estimate::Problem& {
    problem.job.gpus = gpus;
    problem.job.global_batch = batch == Batch::Fixed ? asked : layout::default_batch(problem.job.seq, gpus);
    return problem;
  };
  const auto fits_lean = [&](int gpus) { return lean_plan(on(gpus), fixed).has_value(); };
  const Sizes sizes = sizes_to_try(problem.cluster, fixed);
  const std::vector<int>& common = sizes.common;
  const std::vector<int>& all = sizes.all;

  // The common sizes show quickly whether anything fits. Divisibility makes fitting uneven, which rules out bisection.
  if (const auto enough = std::ranges::find_if(common, fits_lean); enough != common.end()) {
    auto size = std::ranges::find_if(all, [&](int gpus) {
      return gpus == *enough || (!std::ranges::binary_search(common, gpus) && fits_lean(gpus));
    });
    // Near the limit, a layout outside the lean ones may fit where they do not.
    while (size != all.begin() && !search(on(*(size - 1)), fixed, 1, Mode::FittingOnly).plans.empty()) --size;
    return on(*size).job;
  }
  std::string rule;
  for (auto size = common.rbegin(); size != common.rend(); ++size) {
    const Attempt found = attempt(on(*size), fixed);
    if (found.plan) return problem.job;
    rule = found.rule;
  }
  throw InputError("no layout is possible at any size; on {}, {}",
                   counted(common.front(), problem.cluster.accelerator.noun()), rule);
}

}  // namespace caravan::search
