#include "search/remedies.h"

#include <optional>

#include "base/math.h"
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
  for (const int gpus : usual_sizes(problem.cluster.gpus_per_node, most_gpus(problem.cluster))) {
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

}  // namespace

std::vector<Remedy> find_remedies(const estimate::Problem& problem) {
  if (auto remedy = try_change("another layout", problem, problem.job)) return {*remedy};
  std::vector<Remedy> remedies;
  if (auto remedy = try_change("offloading", problem, problem.job, layout::Offload::Optimizer))
    remedies.push_back(*remedy);
  if (auto remedy = more_gpus(problem)) remedies.push_back(*remedy);
  if (auto remedy = shorter_sequences(problem)) remedies.push_back(*remedy);
  return remedies;
}

}  // namespace caravan::search
