// Branch and bound over the tree of search/space.h. Every bound is a true lower bound on what lies below it.
#include "search/search.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/error.h"
#include "base/machine.h"
#include "estimate/estimator.h"
#include "search/limits.h"
#include "search/pruning.h"
#include "search/space.h"

namespace caravan::search {
namespace {

using estimate::Cost;
using estimate::PartCosts;
using estimate::Plan;
using estimate::RecomputeScope;
using estimate::Score;
using layout::Layout;
using schedule::Phase;

/// Calls `body(i)` for each i below `count`, in about that order, on up to so many cores.
template <typename Body>
void in_parallel(std::size_t cores, std::size_t count, Body body) {
  constexpr std::size_t kWorthAThread = 24;
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < count; i = next++) body(i);
  };
  const std::size_t threads = std::min(cores, count / kWorthAThread);
  std::vector<std::jthread> others;
  for (std::size_t i = 1; i < threads; ++i) others.emplace_back(work);
  work();
}

class Search {
 public:
  Search(const estimate::Problem& problem, const Space& space, Leaderboard& board, bool prunes)
      : problem_(problem),
        space_(space),
        estimator_(problem),
        board_(board),
        prunes_(prunes),
        hidden_(estimate::best_expert_overlap(problem)),
        instant_(problem) {
    for (cluster::Link& link : instant_.cluster.links) link.latency = {};
  }

  void run(std::size_t cores = share_of_cores(1)) {
    std::vector<Family> families;
    for (const Layout& mesh : space_.meshes()) {
      if (families.empty() || mesh.micro_batch <= families.back().meshes.back().micro_batch) families.emplace_back();
      families.back().meshes.push_back(mesh);
    }
    in_parallel(cores, families.size(), [&](std::size_t i) { families[i].floor = floor_of(families[i]); });
    // A good plan early prunes the most, and small micro-batches are the likeliest to fit and to fill a pipeline.
    std::ranges::stable_sort(families, {}, &Family::floor);
    for (std::size_t size = 0; !families.empty(); ++size) {
      std::erase_if(families, [&](const Family& each) { return size == each.meshes.size() || !admits(each.floor); });
      in_parallel(cores, families.size(), [&](std::size_t i) {
        if (admits(families[i].floor)) explore_mesh(families[i].meshes[size]);
      });
    }
  }

 private:
  /// Meshes that differ only in their micro-batch, which rises.
  struct Family {
    Space::Layouts meshes;
    Score floor;
  };

  /// What a mesh costs under one meaning of recomputation.
  struct Branch {
    RecomputeScope recompute_scope;
    Freedom freedom;
    PartCosts parts;
    /// The whole model with the least memory, and the least work, that any choice below allows.
    Cost model;
    Seconds work;
    /// The same mesh without recomputation, if this branch recomputes unasked.
    const Branch* plain = nullptr;
  };

  bool admits(Score floor) const { return !prunes_ || board_.admits(floor); }

  /// One micro-batch through the whole model, if the all-to-all hid as well as it ever can.
  Seconds least_work(const Cost& model) const {
    const Seconds exchange = model.forward[Phase::AllToAll] + model.backward[Phase::AllToAll];
    return model.work() - hidden_ * exchange;
  }

  /// A step in which every GPU was always busy. The depth of the pipeline makes no difference to it.
  Seconds busy_time(const Layout& mesh, Seconds work, Seconds extra = {}) const {
    const double turns =
        static_cast<double>(problem_.job.global_batch) / mesh.micro_batch * mesh.tp * mesh.cp / problem_.job.gpus;
    return least_step_time(problem_, work * turns + extra);
  }

  /// A token costs least in the largest micro-batch, and the training state is the same in all.
  Score floor_of(const Family& family) const {
    // Some costs come in steps, so that a smaller one may be a little cheaper.
    constexpr double kSteps = 0.97;
    if (!prunes_) return {};
    const Layout& largest = family.meshes.back();
    const Cost model = estimator_.sum(estimator_.estimate_parts(largest, RecomputeScope::Nothing));
    const Seconds time = busy_time(largest, kSteps * least_work(model));
    if (!admits({Bytes(0), time})) return {Bytes(0), time};
    return {least_shortfall(family.meshes.front(), {.dense = model.dense, .expert = model.expert}), time};
  }

  /// Of the training state alone.
  Bytes least_shortfall(const Layout& mesh, const Cost& state) const {
    Bytes least(INFINITY);
    for (Layout& deep : space_.depths(mesh)) {
      for (const layout::Recompute recompute : space_.recomputations()) {
        deep.recompute = recompute;
        for (const Layout& layout : space_.savers(deep)) {
          const estimate::StageMemory all = estimate_memory(problem_, layout, state.spread_over(deep.pp), 0);
          least = std::min(
              least, estimate::shortfall(problem_, {.weights = all.state(), .runtime = all.runtime, .host = all.host}));
          if (least == Bytes(0)) return least;
        }
      }
    }
    return least;
  }

  Branch branch_of(const Layout& mesh, layout::Recompute recompute, RecomputeScope scope) const {
    Branch branch{scope, space_.freedom(recompute), estimator_.estimate_parts(mesh, scope)};
    if (!branch.freedom.recomputed && !space_.fixed().has(&layout::Layout::recomputed_per_chunk))
      branch.parts.kept_layers.clear();
    branch.model = estimator_.sum(branch.parts);
    if (!branch.parts.kept_layers.empty()) branch.model.workspace = {};
    branch.work = least_work(estimator_.sum(branch.parts, !branch.parts.kept_layers.empty()));
    return branch;
  }

  void explore_mesh(const Layout& mesh) {
    Space::Layouts depths = space_.depths(mesh);
    if (depths.empty()) return;
    const std::vector<layout::Recompute> recomputations = space_.recomputations();
    const bool may_keep_all = std::ranges::count(recomputations, layout::Recompute::None) > 0;
    const Branch plain = branch_of(mesh, layout::Recompute::None, RecomputeScope::Nothing);
    if (!admits({Bytes(0), busy_time(mesh, plain.work)})) return;
    for (const layout::Recompute recompute : recomputations) {
      for (const RecomputeScope scope : estimate::recompute_scopes(problem_.software, recompute)) {
        Branch branch = scope == RecomputeScope::Nothing ? plain : branch_of(mesh, recompute, scope);
        if (may_keep_all && scope != RecomputeScope::Nothing) branch.plain = &plain;
        for (Layout& layout : depths) {
          layout.recompute = recompute;
          if (admits({Bytes(0), busy_time(layout, branch.work)})) explore_depth(layout, branch);
        }
      }
    }
  }

  void explore_depth(const Layout& deep, const Branch& branch) {
    // The fullest rank holds at least the mean, and at least one micro-batch.
    const Cost mean = branch.model.spread_over(deep.pp);
    std::optional<Travel> travel;
    for (const Layout& layout : space_.savers(deep)) {
      Cost held = mean;
      if (layout.offloads(layout::Offload::Activations)) held.offloaded = std::exchange(held.saved, {});
      const Bytes shortfall = estimate::shortfall(problem_, estimate_memory(problem_, layout, held, 1));
      if (!admits({shortfall, Seconds(0)})) continue;
      const estimate::Update update = estimate_update(problem_, layout, mean);
      if (!admits({shortfall, busy_time(layout, branch.work, update.optimizer + update.offload)})) continue;
      if (!travel) travel.emplace(problem_, deep);
      explore_pipelines(layout, branch, *travel);
    }
  }

  void explore_pipelines(const Layout& saving, const Branch& branch, const Travel& travel) {
    std::optional<PartCosts> parts;
    std::optional<Bounds> bounds;
    std::pair<double, bool> context;
    for (const Layout& layout : space_.pipelines(saving)) {
      if (!admits({Bytes(0), travel.time(layout, branch.work)})) continue;
      // The parts' costs depend on the pipeline in only these two ways.
      const std::pair next{estimate::expert_overlap(problem_, layout, branch.recompute_scope),
                           layout.schedule == layout::ScheduleKind::GPipe};
      if (!parts || next != context) {
        context = next;
        parts = estimator_.in_context(branch.parts, layout);
        bounds.emplace(instant_, estimator_, *parts, layout.pp);
      }
      if (!admits({Bytes(0), bounds->time(layout)}) || !admits({bounds->shortfall(layout), Seconds(0)})) continue;
      auto best = best_split(layout, branch, *parts, [&](Score score) { return admits(score); });
      if (best && !needless(layout, branch, *best)) board_.offer(std::move(*best));
    }
  }

  /// The better of the default split and the balanced one, if its score is `wanted`.
  template <typename Wanted>
  std::optional<Plan> best_split(const Layout& layout, const Branch& branch, const PartCosts& parts,
                                 Wanted wanted) const {
    std::vector<Layout> variants{layout};
    if (auto balanced = balance(problem_, estimator_.inventory(), layout, parts, branch.freedom);
        balanced && is_within_limits(problem_, *balanced))
      variants.push_back(*balanced);
    std::optional<Plan> best;
    for (const Layout& variant : variants) {
      const estimate::PipelineEstimator pipeline = estimator_.pipeline(variant, parts);
      if (!wanted(pipeline.floor())) continue;
      Plan plan = pipeline.finish();
      plan.recomputes_feed_forward = branch.recompute_scope == RecomputeScope::FeedForward;
      const Score score{plan.shortfall(), plan.step_time};
      if (!wanted(score) || (best && Score{best->shortfall(), best->step_time} <= score)) continue;
      // A layout is reached once for each meaning of its recomputation, and counts for the one that it takes.
      if (estimate::recompute_scopes(problem_.software, layout.recompute).size() > 1)
        plan = estimator_.estimate(variant);
      if (plan.recomputes_feed_forward == (branch.recompute_scope == RecomputeScope::FeedForward))
        best = std::move(plan);
    }
    return best;
  }

  /// Whether a layout offloads or recomputes unasked, although the search has it without, fitting and no slower than
  /// `plan`. Such layouts would only crowd the ranking.
  bool needless(const Layout& layout, const Branch& branch, const Plan& plan) const {
    constexpr double kRounding = 1 + 1e-9;
    const auto serves = [&](const Layout& simpler, const Branch& its_branch) {
      if (std::ranges::count(space_.savers(simpler), simpler) == 0 || !is_within_limits(problem_, simpler))
        return false;
      const auto as_good = [&](Score score) {
        return score.shortfall == Bytes(0) && (!plan.fits() || score.time <= plan.step_time * kRounding);
      };
      return best_split(simpler, its_branch, estimator_.in_context(its_branch.parts, simpler), as_good).has_value();
    };
    Layout resident = layout;
    resident.offload = layout::Offload::None;
    Layout keeping = layout;
    keeping.recompute = layout::Recompute::None;
    return (resident != layout && serves(resident, branch)) ||
           (branch.plain != nullptr && serves(keeping, *branch.plain));
  }

  const estimate::Problem& problem_;
  const Space& space_;
  estimate::Estimator estimator_;
  Leaderboard& board_;
  bool prunes_;
  double hidden_;
  estimate::Problem instant_;
};

}  // namespace

Ranking search(const estimate::Problem& problem, const layout::LayoutChoices& fixed, int top, Mode mode) {
  const Space space(problem, fixed);
  if (mode != Mode::FittingOnly) space.require_layouts();
  const auto rank = [&](bool fitting_only) {
    Leaderboard board(top, fitting_only);
    Search(problem, space, board, mode != Mode::Exhaustive).run();
    return Ranking{board.take()};
  };
  // Near misses count only if nothing fits, and estimating them while a large model's first fit is far off takes long.
  Ranking ranking = rank(mode != Mode::Exhaustive);
  if (ranking.plans.empty() && mode == Mode::Pruned) ranking = rank(false);
  if (ranking.plans.empty() && mode != Mode::FittingOnly)
    throw RunError("the search estimated none of the legal layouts");
  return ranking;
}

Ranking search_within(const estimate::Problem& problem, const layout::LayoutChoices& fixed, int top, Seconds limit) {
  const Space space(problem, fixed);
  Leaderboard board(top, true, limit);
  Search(problem, space, board, true).run();
  return {board.take()};
}

std::optional<estimate::Plan> fastest_within(const estimate::Problem& problem, const layout::LayoutChoices& fixed,
                                             Seconds limit) {
  return nearly_fastest_within(problem, fixed, limit, 0);
}

std::optional<estimate::Plan> nearly_fastest_within(const estimate::Problem& problem,
                                                    const layout::LayoutChoices& fixed, Seconds limit, double gap) {
  const Space space(problem, fixed);
  Leaderboard board(1, true, limit, gap);
  // With a gap, the answer depends on the order in which plans come.
  Search(problem, space, board, true).run(gap == 0 ? share_of_cores(1) : 1);
  std::vector<estimate::Plan> plans = board.take();
  return plans.empty() ? std::nullopt : std::optional(std::move(plans.front()));
}

}  // namespace caravan::search
