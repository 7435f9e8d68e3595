#include "estimate/evidence.h"

#include <algorithm>
#include <cmath>

#include "layout/grid.h"

#include "estimate/torch_memory.h"

namespace caravan::estimate {
namespace {

/// The ends of bench/accuracy/runs.csv, to which a test holds them.
struct Reach {
  int tp;
  int cp;
  int pp;
  int ep;
  int gpus;
  /// Under ZeRO 2 and 3.
  int shards;
  int fewest_context_tokens;
};
constexpr Reach kDense{16, 8, 64, 1, 11'616, 512, 2048};
constexpr Reach kWithExperts{8, 8, 32, 64, 2048, 256, 16'384};
constexpr Month kOldestRun{2022, 2};

const Reach& reach_for(const Problem& problem) { return problem.model.experts() > 0 ? kWithExperts : kDense; }

int shards_of(const Problem& problem, const layout::Layout& layout) {
  const layout::Grid grid(layout, problem.job);
  return layout.zero >= 2 ? grid.shards(grid.data()).size : 1;
}

double doublings(int count, int most) { return count > most ? std::log2(static_cast<double>(count) / most) : 0; }

double doublings_of_degrees(const layout::Layout& layout, const Reach& reach) {
  return doublings(layout.tp, reach.tp) + doublings(layout.cp, reach.cp) + doublings(layout.pp, reach.pp) +
         doublings(layout.ep, reach.ep);
}

}  // namespace

Novelties novelties_of(const Problem& problem, const layout::Layout& layout) {
  const framework::Framework& framework = problem.software.framework;
  const framework::Evidence& evidence = framework.evidence;
  Novelties novelties;
  // A probe measures Caravan's own trainer, whatever the layout.
  if (framework.design.hop_plans) return novelties;
  const auto set = [&](Novelty novelty, bool has) { novelties.set(static_cast<std::size_t>(novelty), has); };
  const bool has_experts = problem.model.experts() > 0;
  const bool could_spread = problem.job.gpus > 1 && std::ranges::count(framework.rules.axes, framework::Axis::Ep) > 0;
  const Reach& reach = reach_for(problem);
  set(Novelty::Zero, std::ranges::count(evidence.zero_stages, layout.zero) == 0);
  set(Novelty::Schedule, std::ranges::count(evidence.schedules, layout.schedule) == 0);
  set(Novelty::Offload, layout.offload != layout::Offload::None);
  set(Novelty::HybridShards, layout.shard_degree > 0);
  set(Novelty::WholeExperts, has_experts && could_spread && layout.ep == 1 && !evidence.whole_experts);
  set(Novelty::ShortContext, layout.cp > 1 && problem.job.seq / layout.cp < reach.fewest_context_tokens);
  set(Novelty::Degree, doublings_of_degrees(layout, reach) > 0 || uses_parallelize(problem, layout));
  set(Novelty::Shards, shards_of(problem, layout) > reach.shards);
  return novelties;
}

Novelties untried_novelties(const Problem& problem, const layout::Layout& layout) {
  return novelties_of(problem, layout) & ~(problem.lessons ? problem.lessons->tried : Novelties());
}

std::string_view describe(Novelty novelty) {
  switch (novelty) {
    case Novelty::Zero: return "this ZeRO stage";
    case Novelty::Schedule: return "this schedule";
    case Novelty::Offload: return "offloading";
    case Novelty::HybridShards: return "shards over only some ranks";
    case Novelty::WholeExperts: return "experts without expert parallelism";
    case Novelty::ShortContext: return "so few tokens on a context-parallel rank";
    case Novelty::Degree: return "so high a degree";
    case Novelty::Shards: return "weights sharded over so many GPUs";
  }
  return {};
}

double doublings_beyond_runs(const Problem& problem, const layout::Layout& layout) {
  const Reach& reach = reach_for(problem);
  const Novelties untried = untried_novelties(problem, layout);
  const auto has = [&](Novelty novelty) { return untried.test(static_cast<std::size_t>(novelty)); };
  return doublings(problem.job.gpus, std::max(reach.gpus, problem.lessons ? problem.lessons->most_gpus : 0)) +
         (has(Novelty::Degree) ? doublings_of_degrees(layout, reach) : 0) +
         (has(Novelty::Shards) ? doublings(shards_of(problem, layout), reach.shards) : 0);
}

double years_beyond_runs(const Problem& problem) {
  const framework::Framework& framework = problem.software.framework;
  if (!problem.software.released) return 0;
  const Month released = *problem.software.released;
  // A profile with a month of its own has runs of that release alone.
  const double years =
      framework.released
          ? std::abs(released.years_since(*framework.released))
          : std::max({0.0, kOldestRun.years_since(released), released.years_since(framework.libraries.ageing.newest)});
  constexpr double kMost = 6;
  return std::min(years, kMost);
}

bool is_hardware_backed(const Problem& problem) {
  return problem.cluster.backed() || (problem.lessons && problem.lessons->backs_hardware);
}

}  // namespace caravan::estimate
