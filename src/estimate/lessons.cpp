#include "estimate/lessons.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "estimate/settled.h"

namespace caravan::estimate {
namespace {

/// The last coordinates of a position are those that a search chooses last.
constexpr std::size_t kOfSchedule = 4;

double correction(const Problem& problem, const layout::Layout& layout, bool of_memory) {
  if (!problem.lessons) return 1;
  const Lessons& lessons = *problem.lessons;
  const Position here(problem, layout);
  double sum = 0;
  for (const Anchor& anchor : lessons.anchors) {
    const double weight = of_memory ? anchor.memory_weight : anchor.time_weight;
    if (weight != 0) sum += weight * anchor.likeness * here.nearness(anchor.position, of_memory);
  }
  return std::exp(of_memory ? std::clamp(sum, lessons.least_memory, lessons.most_memory)
                            : std::clamp(sum, lessons.least_time, lessons.most_time));
}

}  // namespace

void apply_factors(const ByFactor& factors, cluster::Cluster& cluster) {
  for (cluster::Link& link : cluster.links) {
    const double slowdown =
        std::exp(factors[link.kind == cluster::LinkKind::Network ? Factor::Network : Factor::NodeLinks]);
    link.bandwidth = link.bandwidth / slowdown;
  }
}

void apply_factors(const ByFactor& factors, framework::Framework& framework) {
  const auto of = [&](Factor factor) { return std::exp(factors[factor]); };
  framework::Speed& speed = framework.speed;
  speed.gemm /= of(Factor::Kernels);
  speed.attention /= of(Factor::Kernels) * of(Factor::Attention);
  speed.score_passes *= of(Factor::Kernels) * of(Factor::Attention);
  speed.expert_gemm /= of(Factor::Experts);
  for (double* passes : {&speed.permute_passes, &speed.expert_bias_passes})
    *passes *= of(Factor::Kernels) * of(Factor::Experts) * of(Factor::Elementwise);
  for (double* passes : {&speed.stream_passes, &speed.logit_passes, &speed.cast_passes, &speed.dequantize_passes,
                         &speed.optimizer_passes})
    *passes *= of(Factor::Kernels) * of(Factor::Elementwise);
  for (Seconds* time :
       {&speed.operation, &speed.routed_operation, &speed.expert, &speed.collective, &speed.pipeline_pass, &speed.step})
    *time = *time * of(Factor::Host);
  speed.learnt_all_to_all *= of(Factor::AllToAll);

  // The factor is on the odds of not being hidden, so that a share stays one.
  framework::Overlap& overlap = framework.overlap;
  for (double* share : {&overlap.tensor, &overlap.tensor_backward, &overlap.context, &overlap.expert, &overlap.paired,
                        &overlap.pipeline, &overlap.gradients, &overlap.sharded})
    *share /= *share + (1 - *share) * of(Factor::Overlap);
}

Position::Position(const Problem& problem, const layout::Layout& layout) {
  const framework::Software& software = problem.software;
  // A step is a doubling of a count, or the next choice of a setting.
  constexpr double kDegree = 0.25;
  constexpr double kChoice = 0.35;
  constexpr double kMinor = 0.1;
  const auto doublings = [](int count) { return std::log2(count); };
  const auto choice = [](auto value) { return static_cast<double>(value); };
  // Caravan's trainer may choose its dispatch as it runs.
  const bool has_dispatcher = layout.ep > 1 && !software.framework.design.hop_plans;
  const framework::Dispatch dispatch = has_dispatcher ? dispatch_of(problem, layout) : framework::Dispatch::AllToAll;
  const bool is_plain = dispatch == framework::Dispatch::AllToAll || dispatch == framework::Dispatch::Flat;
  const std::vector<int>& some = layout.recomputed_per_chunk;
  coordinates_ = {
      kDegree * doublings(layout.tp),
      kDegree * doublings(layout.cp),
      kDegree * doublings(layout.pp),
      kDegree * doublings(layout.ep),
      kDegree * doublings(layout.etp),
      kDegree * doublings(layout.micro_batch),
      kMinor * doublings(problem.job.gpus),
      kMinor * doublings(problem.job.seq),
      kMinor * doublings(problem.job.global_batch),
      kMinor * layout.zero,
      kChoice * choice(layout.zero >= 2),
      kChoice * choice(layout.recompute),
      kChoice * choice(layout.offload),
      kMinor * choice(layout.sequence_parallel),
      kChoice * choice(is_plain),
      kChoice * choice(software.precision),
      kChoice * choice(software.method),
      kChoice * choice(problem.model.experts() > 0 ? software.routing : framework::Routing::Dropless),
      kChoice * choice(software.attention),
      kMinor * choice(software.overlap),
      kChoice * choice(compiles(problem)),
      kMinor * doublings(layout.vpp),
      kMinor * choice(layout.schedule == layout::ScheduleKind::GPipe),
      kChoice * choice(splits_backward(layout.schedule)),
      kChoice * (some.empty() ? 1 : std::accumulate(some.begin(), some.end(), 0.0) / problem.model.layer_count())};
}

double Position::nearness(const Position& other, bool of_memory) const {
  double distance = 0;
  for (std::size_t i = 0; i < coordinates_.size() - (of_memory ? kOfSchedule : 0); ++i)
    distance += std::abs(coordinates_[i] - other.coordinates_[i]);
  return std::exp(-distance);
}

double time_correction(const Problem& problem, const layout::Layout& layout) {
  return correction(problem, layout, false);
}

double memory_correction(const Problem& problem, const layout::Layout& layout) {
  return correction(problem, layout, true);
}

bool has_run_out_of_memory(const Problem& problem, const layout::Layout& layout) {
  if (!problem.lessons || problem.lessons->too_large.empty()) return false;
  const Position here(problem, layout);
  return std::ranges::any_of(problem.lessons->too_large,
                             [&](const Position& run) { return here.nearness(run, false) == 1; });
}

double least_time_correction(const Problem& problem) {
  return problem.lessons ? std::exp(problem.lessons->least_time) : 1;
}

}  // namespace caravan::estimate
