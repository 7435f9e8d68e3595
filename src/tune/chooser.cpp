#include "tune/chooser.h"

#include <cmath>
#include <numbers>

#include "estimate/estimator.h"
#include "estimate/uncertainty.h"
#include "search/limits.h"
#include "search/pick.h"

namespace caravan::tune {
namespace {

using estimate::Factor;
using estimate::Plan;
using estimate::Problem;
using framework::Dispatch;

/// Of max(0, x) for a normal x.
double expected_excess(double mean, double deviation) {
  if (deviation == 0) return std::max(0.0, mean);
  const double z = mean / deviation;
  return mean * std::erfc(-z / std::numbers::sqrt2) / 2 +
         deviation * std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
}

}  // namespace

Chooser::Chooser(Problem problem, layout::LayoutChoices fixed, std::optional<double> headroom)
    : fixed_(std::move(fixed)), headroom_(headroom) {
  const framework::Software& software = problem.software;
  // Left to itself, Caravan's trainer would choose by a prediction, and a trial would not say what it ran.
  if (software.framework.design.hop_plans && problem.model.experts() > 0 &&
      software.dispatch.value_or(Dispatch::Auto) == Dispatch::Auto) {
    variants_.push_back(problem);
    variants_.back().software.dispatch = Dispatch::Dedup;
    problem.software.dispatch = Dispatch::Flat;
  }
  variants_.push_back(std::move(problem));

  // The layouts that would win if one part of the setup were far slower than it is described.
  constexpr std::array kDoubts{std::pair{Factor::Network, 8.0}, std::pair{Factor::NodeLinks, 8.0},
                               std::pair{Factor::Host, 3.0}, std::pair{Factor::Overlap, 8.0},
                               std::pair{Factor::Kernels, 2.0}};
  constexpr int kForEachDoubt = 4;
  for (std::size_t variant = 0; variant < variants_.size(); ++variant) {
    for (const auto& [factor, times] : kDoubts) {
      Problem doubted = variants_[variant];
      estimate::Lessons lessons;
      lessons.factors[factor] = std::log(times);
      learn::teach(doubted, std::move(lessons));
      add_to_pool(variant, doubted, kForEachDoubt);
    }
  }
}

void Chooser::add_to_pool(std::size_t variant, const Problem& problem, int top) {
  for (const Plan& plan : search::search(problem, fixed_, top, search::Mode::FittingOnly).plans)
    pool_.insert({variant, plan.layout});
}

/// Layouts that differ only in how they split the layers, or in what does nothing for them, count as one.
Chooser::Entry Chooser::kind_of(std::size_t variant, layout::Layout layout) const {
  layout.layers_per_chunk.clear();
  layout.recomputed_per_chunk.clear();
  const layout::Job& job = variants_.front().job;
  if (layout.dp(job) * layout.cp == 1 && layout.expert_dp(job) == 1) layout.zero = 0;
  return {layout.ep > 1 ? variant : 0, std::move(layout)};
}

void Chooser::observe(learn::Sample sample) {
  if (!sample.outcome.is_evidence()) return;
  samples_.push_back(std::move(sample));
  posterior_.reset();
}

void Chooser::observe_trial(learn::Sample sample) {
  const bool is_second = variants_.size() > 1 && sample.problem.software.dispatch == Dispatch::Flat;
  tried_.insert(kind_of(is_second ? 1 : 0, sample.layout));
  const learn::Outcome& outcome = sample.outcome;
  if (outcome.step_time && outcome.oom != true && (!best_ || outcome.step_time < samples_[*best_].outcome.step_time))
    best_ = samples_.size();
  observe(std::move(sample));
}

Problem Chooser::taught(Problem problem) {
  if (!samples_.empty()) {
    if (!posterior_) posterior_ = std::make_unique<learn::Posterior>(samples_);
    learn::teach(problem, posterior_->lessons_for(problem));
  }
  problem.limits.headroom = headroom_.value_or(search::default_headroom(problem));
  return problem;
}

Candidate Chooser::predict(const learn::Sample& trial) {
  Problem problem = taught(trial.problem);
  problem.limits.headroom = 0;
  Plan plan = estimate::Estimator(problem).estimate(trial.layout);
  return {std::move(problem), std::move(plan)};
}

std::optional<Candidate> Chooser::next() {
  constexpr int kTop = 24;
  const std::optional<Candidate> leader = best_ ? std::optional(predict(samples_[*best_])) : std::nullopt;
  std::optional<Candidate> chosen;
  const auto offer = [&](std::size_t variant, const Problem& problem, const Plan& plan) {
    if (!plan.fits() || tried_.contains(kind_of(variant, plan.layout))) return false;
    const double gain = leader ? expected_excess(std::log(leader->plan.step_time / plan.step_time),
                                                 deviation_of_ratio(problem, plan, leader->plan))
                               : 0;
    if (!chosen || (leader ? gain > chosen->gain : plan.step_time < chosen->plan.step_time))
      chosen = {problem, plan, gain};
    return true;
  };
  for (std::size_t variant = 0; variant < variants_.size(); ++variant) {
    const Problem problem = taught(variants_[variant]);
    if (!leader) {
      for (const Plan& plan : search::rank_for_launch(problem, fixed_, kTop + static_cast<int>(tried_.size())).plans) {
        if (offer(variant, problem, plan)) break;
      }
      continue;
    }
    add_to_pool(variant, problem, kTop);
    const estimate::Estimator estimator(problem);
    for (const Entry& entry : pool_) {
      if (entry.variant == variant) offer(variant, problem, estimator.estimate(entry.layout));
    }
  }
  return chosen;
}

}  // namespace caravan::tune
