#include "search/scaling.h"

#include <algorithm>

#include "base/names.h"
#include "framework/rules.h"
#include "search/attempt.h"
#include "search/bottleneck.h"

namespace caravan::search {
namespace {

using estimate::Plan;
using estimate::Problem;
using schedule::Phase;

/// A smaller loss of efficiency counts as none.
constexpr double kLeastDrop = 0.005;

/// One job at one size.
struct Sized {
  const Problem& problem;
  const Plan& plan;

  double gpu_seconds(Phase phase) const { return plan.phases[phase].value() * problem.job.gpus; }
  double percent(Phase phase) const { return 100 * (plan.phases[phase] / plan.step_time); }
  std::int64_t micro_batches() const { return plan.layout.micro_batches(problem.job); }
  std::string link(Phase phase) const { return link_crossed(problem, plan.layout, phase); }
  int recomputed() const {
    int layers = 0;
    for (const int each : plan.recomputed_per_chunk()) layers += each;
    return layers;
  }
};

std::string slower_passes(const Sized& before, const Sized& now, double growth) {
  const bool recomputes =
      now.plan.layout.recompute > before.plan.layout.recompute || now.recomputed() > before.recomputed();
  return fmt::format("the passes take {:.0f}% more GPU time, {}",
                     100 * growth / (before.gpu_seconds(Phase::Forward) + before.gpu_seconds(Phase::Backward)),
                     recomputes ? "with more recomputation" : "in smaller pieces");
}

/// With the batch the same, efficiency is lost exactly where GPU-seconds are gained.
std::string largest_growth(const Sized& before, const Sized& now) {
  const auto growth = [&](Phase phase) { return now.gpu_seconds(phase) - before.gpu_seconds(phase); };
  std::vector<Phase> phases = all_values<Phase>();
  std::erase_if(phases, [](Phase phase) { return phase == Phase::Forward || phase == Phase::Backward; });
  const Phase phase = std::ranges::max(phases, {}, growth);
  const double passes = growth(Phase::Forward) + growth(Phase::Backward);
  if (passes > growth(phase)) return slower_passes(before, now, passes);

  std::string text = fmt::format("{} grew from {:.1f}% to {:.1f}% of the step", phase_label(phase),
                                 before.percent(phase), now.percent(phase));
  const bool is_new = before.gpu_seconds(phase) == 0;
  // A new pipeline loses to its bubble, whatever link it crosses.
  const bool newly_crossed = is_new ? phase != Phase::PipelineWait : now.link(phase) != before.link(phase);
  if (newly_crossed && !now.link(phase).empty()) text += ", now across " + now.link(phase);
  const bool once_a_step = phase == Phase::PipelineWait || phase == Phase::GradientSync || phase == Phase::Optimizer;
  if (once_a_step && now.micro_batches() < before.micro_batches()) {
    text +=
        fmt::format(", with {} in place of {}", counted(now.micro_batches(), "micro-batch"), before.micro_batches());
  } else if (phase == Phase::PipelineWait && now.plan.layout.pp > before.plan.layout.pp) {
    text += fmt::format(", with {} stages in place of {}", now.plan.layout.pp, before.plan.layout.pp);
  }
  return text;
}

std::string cause_of_drop(const Sized& before, const Sized& now) {
  const auto& [model, cluster, job, software, limits, lessons] = now.problem;
  const layout::Layout& old = before.plan.layout;
  const framework::Rulebook rulebook(job, model, software.framework);
  std::string text = largest_growth(before, now);
  if (const auto rule = rulebook.broken_by_degrees(old)) return text + "; the layout before is ruled out: " + *rule;
  if (job.global_batch % (std::int64_t{old.dp(job)} * old.micro_batch) == 0) return text;
  return text + fmt::format("; the batch does not divide by the DP {} x micro-batch {} that the layout before needs",
                            old.dp(job), old.micro_batch);
}

}  // namespace

std::vector<ScalePoint> scale(const Problem& problem, const layout::LayoutChoices& fixed,
                              const std::vector<int>& sizes) {
  std::vector<ScalePoint> points;
  Problem now = problem;
  Problem before = problem;
  std::optional<std::size_t> last;  // the latest point with a plan, which `before` belongs to
  double first_rate = 0;
  for (const int gpus : sizes) {
    now.job.gpus = gpus;
    Attempt found = attempt(now, fixed);
    ScalePoint& point = points.emplace_back(ScalePoint{.gpus = gpus, .legal = found.plan.has_value()});
    if (!found.plan || !found.plan->fits()) {
      point.cause = found.plan ? fmt::format("nothing fits; the nearest is {} over", to_string(found.plan->shortfall()))
                               : "no layout is legal: " + found.rule;
      continue;
    }
    point.plan = std::move(found.plan);
    const double rate = point.plan->tokens_per_s / gpus;
    if (!last) first_rate = rate;
    point.efficiency = rate / first_rate;
    if (last && point.efficiency < points[*last].efficiency * (1 - kLeastDrop))
      point.cause = cause_of_drop({before, *points[*last].plan}, {now, *point.plan});
    last = points.size() - 1;
    before.job = now.job;
  }
  return points;
}

int size_to_rank(const std::vector<ScalePoint>& points) {
  const auto merit = [](const ScalePoint& point) {
    return std::tuple(point.plan.has_value(), point.legal, point.gpus);
  };
  return std::ranges::max_element(points, {}, merit)->gpus;
}

}  // namespace caravan::search
