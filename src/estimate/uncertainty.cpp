#include "estimate/uncertainty.h"

#include <algorithm>
#include <cmath>

#include "cluster/collectives.h"
#include "estimate/evidence.h"
#include "layout/grid.h"

namespace caravan::estimate {
namespace {

using schedule::Phase;

/// Four of five normal values lie within this many deviations.
constexpr double kFourOfFive = 1.2816;

/// What the layout's novelties add. These are assumed: with experts, FSDP has been measured at anything from the speed
/// of expert parallelism to half of it.
double novelty_variance(const Problem& problem, const layout::Layout& layout) {
  const Novelties novelties = untried_novelties(problem, layout);
  constexpr double kEach = 0.1;
  constexpr double kWholeExperts = 0.25;
  constexpr double kEachDoubling = 0.05;
  const bool whole_experts = novelties.test(static_cast<std::size_t>(Novelty::WholeExperts));
  const double beyond = kEachDoubling * doublings_beyond_runs(problem, layout);
  return static_cast<double>(novelties.count()) * kEach * kEach + (whole_experts ? kWholeExperts * kWholeExperts : 0) +
         beyond * beyond;
}

struct Term {
  double sign;
  Anchor step;
};

/// Of a sum of the steps' errors, less what the user's runs tell of it.
double variance_of(const Problem& problem, const std::vector<Term>& terms) {
  const Lessons* const lessons = problem.lessons.get();
  const bool has_runs = lessons != nullptr && lessons->covariance.size() > 0;
  const Spreads spreads = has_runs ? widened(spreads_of(problem), lessons->widening) : spreads_of(problem);
  const auto with_sum = [&](const Anchor& other) {
    double sum = 0;
    for (const auto& [sign, step] : terms) sum += sign * covariance(spreads, step, other);
    return sum;
  };
  double variance = 0;
  for (const auto& [sign, step] : terms) variance += sign * with_sum(step);
  if (has_runs) {
    Cholesky::Vector with_runs(lessons->covariance.size());
    for (std::size_t i = 0; i < with_runs.size(); ++i) with_runs[i] = with_sum(lessons->anchors[i]);
    variance -= lessons->covariance.quadratic(std::move(with_runs));
  }
  return std::max(0.0, variance);
}

}  // namespace

Spreads spreads_of(const Problem& problem) {
  // With these, ranges hold their runs and three runs teach the most, on sources that the fit has left out.
  Spreads spreads{.time = 0.09, .memory = 0.05};
  for (const auto& [factor, spread] :
       {std::pair{Factor::Kernels, problem.software.framework.speed.uncertainty / kFourOfFive},
        {Factor::Attention, 0.2},
        {Factor::Experts, 0.3},
        {Factor::Elementwise, 0.35},
        {Factor::Host, 0.5},
        {Factor::NodeLinks, 0.3},
        {Factor::Network, 0.45},
        {Factor::AllToAll, 0.4},
        {Factor::Overlap, 0.8},
        {Factor::State, 0.06},
        {Factor::Activations, 0.3},
        {Factor::Logits, 0.6},
        {Factor::Slack, 0.9}})
    spreads.factors[factor] = spread;
  // A setup has the same kernels in every layout, so the user's runs on it take these away.
  constexpr double kEachUnprovenYear = 0.05;
  spreads.factors[Factor::Kernels] =
      std::hypot(spreads.factors[Factor::Kernels], kEachUnprovenYear * years_beyond_runs(problem));
  constexpr double kUnprovenHardware = 0.15;
  if (!problem.cluster.backed() || problem.software.precision == cluster::Precision::Nvfp4)
    spreads.factors[Factor::Kernels] = std::hypot(spreads.factors[Factor::Kernels], kUnprovenHardware);
  return spreads;
}

Spreads widened(Spreads spreads, const Spreads& by) {
  for (std::size_t i = 0; i < kFactors; ++i) spreads.factors[i] *= by.factors[i];
  spreads.time *= by.time;
  spreads.memory *= by.memory;
  return spreads;
}

ByFactor shares_of(const Problem& problem, const Plan& plan) {
  const cluster::Fabric fabric(problem.cluster, problem.job.gpus);
  const layout::Grid grid(plan.layout, problem.job);
  // A pipeline waits for the same kinds of work that its ranks do.
  const Seconds busy = std::max(plan.step_time - plan.phases[Phase::PipelineWait], plan.step_time / plan.layout.pp);
  const auto share = [&](auto... phases) { return (plan.phases[phases] + ...) / busy; };
  ByFactor shares{};
  const auto add_traffic = [&](cluster::GroupShape group, double part) {
    const cluster::Link* const link = fabric.outermost(group);
    shares[link != nullptr && link->kind == cluster::LinkKind::Network ? Factor::Network : Factor::NodeLinks] += part;
    shares[Factor::Overlap] += part / 2;
  };
  add_traffic(grid.tensor(), share(Phase::TensorParallel));
  add_traffic(grid.context(), share(Phase::ContextParallel));
  add_traffic(grid.expert_slices(), share(Phase::AllToAll));
  add_traffic(grid.data(), share(Phase::GradientSync, Phase::Sharding));
  shares[Factor::AllToAll] = share(Phase::AllToAll);
  shares[Factor::Host] = share(Phase::Host, Phase::Offload, Phase::Stragglers);
  const double compute = shares[Factor::Kernels] = share(Phase::Forward, Phase::Backward, Phase::Optimizer);
  // Usual parts of the compute.
  shares[Factor::Attention] = shares[Factor::Elementwise] = 0.2 * compute;
  shares[Factor::Experts] = problem.model.experts() > 0 ? 0.5 * compute : 0;
  return shares;
}

Anchor anchor_of(const Problem& problem, const Plan& plan) {
  Anchor anchor{.position = Position(problem, plan.layout), .shares = shares_of(problem, plan), .likeness = 1};
  anchor.kinship.fill(1);
  return anchor;
}

double covariance(const Spreads& spreads, const Anchor& own, const Anchor& other) {
  double sum = spreads.time * spreads.time * other.likeness * own.position.nearness(other.position, false);
  for (std::size_t i = 0; i < kFactors; ++i)
    sum += spreads.factors[i] * spreads.factors[i] * other.kinship[i] * own.shares[i] * other.shares[i];
  return sum;
}

double deviation_of_ratio(const Problem& problem, const Plan& first, const Plan& second) {
  return std::sqrt(variance_of(problem, {{1, anchor_of(problem, first)}, {-1, anchor_of(problem, second)}}) +
                   novelty_variance(problem, first.layout) + novelty_variance(problem, second.layout));
}

double likely_error(const Problem& problem, const Plan& plan) {
  const Anchor own = anchor_of(problem, plan);
  if (const Lessons* const saved = problem.lessons.get();
      saved != nullptr && saved->saved_error > 0 && own.position.nearness(saved->anchors.front().position, false) == 1)
    return saved->saved_error;
  const double variance = variance_of(problem, {{1, own}}) + kNoise * kNoise + novelty_variance(problem, plan.layout);
  return std::exp(kFourOfFive * std::sqrt(variance));
}

}  // namespace caravan::estimate
