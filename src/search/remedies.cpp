#include "search/remedies.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "base/math.h"
#include "search/search.h"

namespace caravan::search {
namespace {

std::optional<Remedy> attempt(std::string change, estimate::Problem problem, const layout::Job& job,
                              layout::Offload offload = layout::Offload::None) {
  problem.job = job;
  // These choices need the least memory, short of offloading, and leave few enough layouts to try many sizes quickly.
  const layout::LayoutChoices lean{
      .vpp = 1, .etp = 1, .micro_batch = 1, .offload = offload, .schedule = layout::ScheduleKind::OneFOneB};
  Ranking ranking = search(problem, lean, 1, Mode::FittingOnly);
  if (ranking.plans.empty()) return std::nullopt;
  return Remedy{std::move(change), job, std::move(ranking.plans.front())};
}

/// Tries the node counts that people ask for: powers of two, and half as many again.
std::optional<Remedy> more_gpus(const estimate::Problem& problem) {
  const int per_node = problem.cluster.gpus_per_node;
  const int most = problem.cluster.gpus > 0 ? problem.cluster.gpus : cluster::kMaxGpus / 8;
  for (int nodes = 1; nodes <= most / per_node; nodes += std::max(1U, std::bit_floor<unsigned>(nodes) / 2)) {
    layout::Job job = problem.job;
    job.gpus = nodes * per_node;
    if (job.gpus <= problem.job.gpus) continue;
    if (auto remedy = attempt("more GPUs", problem, job)) return remedy;
    if (job.global_batch % job.gpus == 0) continue;
    job.global_batch = round_up(job.global_batch, job.gpus);
    if (auto remedy = attempt("more GPUs and a larger batch", problem, job)) return remedy;
  }
  return std::nullopt;
}

std::optional<Remedy> shorter_sequences(const estimate::Problem& problem) {
  constexpr int kShortest = 128;
  layout::Job job = problem.job;
  for (job.seq /= 2; job.seq >= kShortest; job.seq /= 2) {
    if (auto remedy = attempt("shorter sequences", problem, job)) return remedy;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Remedy> find_remedies(const estimate::Problem& problem) {
  if (auto remedy = attempt("another layout", problem, problem.job)) return {*remedy};
  std::vector<Remedy> remedies;
  if (auto remedy = attempt("offloading", problem, problem.job, layout::Offload::Optimizer))
    remedies.push_back(*remedy);
  if (auto remedy = more_gpus(problem)) remedies.push_back(*remedy);
  if (auto remedy = shorter_sequences(problem)) remedies.push_back(*remedy);
  return remedies;
}

}  // namespace caravan::search
