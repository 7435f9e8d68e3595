#include "search/pruning.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/math.h"
#include "schedule/generators.h"
#include "search/balance.h"

namespace caravan::search {
namespace {

using estimate::Cost;
using estimate::Plan;
using layout::Layout;

/// Of equally fast plans, the one with more memory to spare comes first, and then the simpler layout.
bool better(const Plan& a, const Plan& b) {
  const auto key = [](const Plan& plan) {
    return std::tuple(plan.shortfall(), plan.step_time, plan.headroom * -1, plan.layout);
  };
  return key(a) < key(b);
}

}  // namespace

Travel::Travel(const estimate::Problem& problem, const Layout& deep) : problem_(problem) {
  for (int rank = 0; rank < deep.pp; ++rank) {
    const auto [blocking, delay] = estimate::pipeline_message(problem, deep, rank, (rank + 1) % deep.pp);
    (rank + 1 < deep.pp ? down_ : around_) += blocking + delay;
  }
}

Seconds Travel::time(const Layout& layout, Seconds work) const {
  const Seconds trip = work + 2 * (layout.vpp * down_ + (layout.vpp - 1) * around_);
  return least_step_time(problem_, estimate::round_trips(layout, layout.micro_batches(problem_.job)) * trip);
}

Bounds::Bounds(const estimate::Problem& instant, const estimate::Estimator& estimator, const estimate::PartCosts& parts,
               int ranks)
    : problem_(instant),
      mean_(estimator.sum(parts).spread_over(ranks)),
      layer_work_(INFINITY),
      layer_forward_(INFINITY),
      layer_saved_(INFINITY) {
  const bool partial = !parts.kept_layers.empty();
  if (partial) mean_.workspace = {};
  work_ = parts.embedding.work() + parts.head.work();
  for (std::size_t kind = 0; kind < parts.layers.size(); ++kind) {
    const Cost& layer = parts.layers[kind];
    // Recomputing a layer can be quicker than offloading what it saves.
    const Cost& kept = partial ? parts.kept_layers[kind] : layer;
    const Seconds least = std::min(layer.work(), kept.work());
    work_ += least * estimator.inventory().count(kind, {0, instant.model.layer_count()});
    layer_work_ = std::min(layer_work_, least);
    layer_forward_ = std::min({layer_forward_, layer.forward.total(), kept.forward.total()});
    layer_saved_ = std::min(layer_saved_, layer.saved + layer.offloaded);
  }
}

int Bounds::fewest_layers(const Layout& layout) const {
  const int layers = problem_.model.layer_count();
  const framework::Framework& framework = problem_.software.framework;
  if (!layout.layers_per_chunk.empty() || framework.design.splits_by_flops) return 0;
  return framework.rules.uneven_chunks ? fewest_layers_in_a_chunk(layers, layout) : layers / layout.chunks();
}

Seconds Bounds::time(const Layout& layout) const {
  const double p = layout.pp;
  const double m = layout.micro_batches(problem_.job);
  const bool returns = !splits_backward(layout.schedule);
  // No two ranks are closer than the first two. At the bottom of a V, one message stays on its rank.
  const int messages = layout.chunks() - (is_v_shaped(layout.schedule) ? 2 : 1);
  const Seconds work =
      work_ + 2 * messages * estimate::pipeline_message(problem_, layout, 0, layout.pp > 1 ? 1 : 0).blocking;
  // Rank r cannot start before the first micro-batch has passed r chunks, of which all but the first have layers.
  // What holds for each rank holds for their mean.
  const double chunks_before = (p - 1) * (p - 2) / (2 * p) * fewest_layers(layout);
  const estimate::Update update = estimate_update(problem_, layout, mean_);
  Seconds reduced = m * work / p + chunks_before * layer_forward_ + update.reduce;
  reduced = std::max(reduced, m * ceil_div(problem_.model.layer_count(), layout.pp) * layer_work_);
  if (returns) reduced = std::max(reduced, m * work / p + chunks_before * layer_work_);
  // With one chunk a rank, T >= m W(r) + the sum of W before r. The best that any split can do is a geometric series.
  if (returns && layout.vpp == 1) reduced = std::max(reduced, work / (1 - std::pow(1 - 1 / m, p)));
  return least_step_time(problem_, reduced + update.after_norm());
}

Bytes Bounds::shortfall(const Layout& layout) const {
  const int m = layout.micro_batches(problem_.job);
  // Every chunk holds one micro-batch, and those that must have layers hold as many more as the schedule says.
  double more = 0;
  for (int chunk = 1; chunk + 1 < layout.chunks(); ++chunk) more += schedule::surely_held(layout, m, chunk) - 1;
  const Bytes extra = more * fewest_layers(layout) * layer_saved_ / layout.pp;
  const double held = extra > Bytes(0) ? 1 + extra / (mean_.saved + mean_.offloaded) : 1;
  return estimate::shortfall(problem_, estimate_memory(problem_, layout, mean_, held));
}

Leaderboard::Leaderboard(int top, bool fitting_only, std::optional<Seconds> limit, double gap)
    : top_(top),
      gap_(gap),
      most_shortfall_(fitting_only ? 0 : INFINITY),
      most_time_(limit ? limit->value() : INFINITY) {}

bool Leaderboard::admits(estimate::Score floor) const {
  // A bound and the figure itself add the same terms in different orders.
  constexpr double kRounding = 1 + 1e-9;
  return floor.shortfall.value() <= most_shortfall_ * kRounding + 1 && floor.time.value() <= most_time_ * kRounding;
}

void Leaderboard::offer(Plan plan) {
  const std::lock_guard lock(mutex_);
  if (plan.shortfall().value() > most_shortfall_) return;
  if (plan.fits() && most_shortfall_ > 0) {
    plans_.clear();
    most_shortfall_ = 0;
  }
  const auto place = std::upper_bound(plans_.begin(), plans_.end(), plan, better);
  plans_.insert(place, std::move(plan));
  if (plans_.size() > top_) plans_.pop_back();
  if (plans_.size() < top_) return;
  most_shortfall_ = plans_.back().shortfall().value();
  if (plans_.back().fits()) most_time_ = plans_.back().step_time.value() * (1 - gap_);
}

}  // namespace caravan::search
