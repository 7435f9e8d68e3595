// Branch and bound over the tree of search/space.h. Every bound is a true lower bound on what lies below it.
#include "search/search.h"

#include <algorithm>
#include <thread>

#include "base/machine.h"
#include "estimate/estimator.h"
#include "search/leaderboard.h"
#include "search/space.h"

namespace caravan::search {
namespace {

using estimate::Cost;
using estimate::PartCosts;
using estimate::Redo;
using estimate::Score;
using layout::Layout;

/// Calls `body(i)` for each i below `count`, in about that order, on all cores.
template <typename Body>
void in_parallel(std::size_t count, Body body) {
  constexpr std::size_t kWorthAThread = 64;
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < count; i = next++) body(i);
  };
  const std::size_t threads =
      count < 2 * kWorthAThread ? 1 : std::min<std::size_t>(share_of_cores(1), count / kWorthAThread);
  std::vector<std::jthread> others;
  for (std::size_t i = 1; i < threads; ++i) others.emplace_back(work);
  work();
}

class Search {
 public:
  Search(const estimate::Problem& problem, const Space& space, Leaderboard& board)
      : problem_(problem), space_(space), estimator_(problem), board_(board) {}

  void run() {
    std::vector<std::pair<Seconds, Layout>> meshes;
    for (const Layout& mesh : space_.meshes()) meshes.emplace_back(Seconds(0), mesh);
    in_parallel(meshes.size(), [&](std::size_t i) {
      auto& [floor, mesh] = meshes[i];
      floor = busy_time(mesh, least_work(estimator_.sum(estimator_.price_parts(mesh, Redo::Nothing))));
    });
    std::sort(meshes.begin(), meshes.end());
    in_parallel(meshes.size(), [&](std::size_t i) {
      if (board_.admits({Bytes(0), meshes[i].first})) explore_mesh(meshes[i].second);
    });
  }

 private:
  /// One micro-batch through the whole model, if the all-to-all hid as well as it ever can.
  Seconds least_work(const Cost& model) const {
    const double hidden = problem_.software.overlap ? problem_.software.framework.overlap.expert : 0;
    return model.work() -
           hidden * (model.forward[schedule::Phase::AllToAll] + model.backward[schedule::Phase::AllToAll]);
  }

  /// A step in which every GPU was always busy. The depth of the pipeline makes no difference to it.
  Seconds busy_time(const Layout& mesh, Seconds work, Seconds extra = {}) const {
    const double turns =
        static_cast<double>(problem_.job.global_batch) / mesh.micro_batch * mesh.tp * mesh.cp / problem_.job.gpus;
    return with_overheads(problem_, work * turns + extra);
  }

  void explore_mesh(const Layout& mesh) {
    Space::Layouts depths = space_.depths(mesh);
    if (depths.empty()) return;
    for (const layout::Recompute recompute : space_.recomputations()) {
      for (const Redo redo : estimator_.meanings(recompute)) {
        const PartCosts parts = estimator_.price_parts(mesh, redo);
        const Cost model = estimator_.sum(parts);
        for (Layout& layout : depths) {
          layout.recompute = recompute;
          if (board_.admits({Bytes(0), busy_time(layout, least_work(model))}))
            explore_depth(layout, redo, parts, model);
        }
      }
    }
  }

  void explore_depth(const Layout& deep, Redo redo, const PartCosts& parts, const Cost& model) {
    // The fullest rank holds at least the mean, and at least one micro-batch.
    const Cost mean = model.spread_over(deep.pp);
    for (const Layout& layout : space_.savers(deep)) {
      Cost held = mean;
      if (layout.offloads(layout::Offload::Activations)) held.offloaded = std::exchange(held.saved, {});
      const Bytes shortfall = estimate::shortfall(problem_.cluster, price_memory(problem_, layout, held, 1));
      if (!board_.admits({shortfall, Seconds(0)})) continue;
      const estimate::Update update = price_update(problem_, layout, mean);
      const Seconds ending = update.optimizer + update.offload;
      if (board_.admits({shortfall, busy_time(layout, least_work(model), ending)}))
        explore_pipelines(layout, redo, parts, ending);
    }
  }

  void explore_pipelines(const Layout& saving, Redo redo, const PartCosts& bare, Seconds ending) {
    struct Placed {
      PartCosts parts;
      Seconds work;
    };
    std::optional<Placed> placed[2][2];  // the context depends on the pipeline in only these two ways
    for (const Layout& layout : space_.pipelines(saving)) {
      auto& here = placed[layout.vpp > 1 ? 1 : 0][layout.schedule == layout::ScheduleKind::GPipe ? 1 : 0];
      if (!here) {
        here = Placed{estimator_.in_context(bare, layout)};
        here->work = estimator_.sum(here->parts).work();
      }
      if (!board_.admits({Bytes(0), busy_time(layout, here->work, ending + least_bubble(layout, here->parts))}))
        continue;
      if (!board_.admits(estimator_.draft(layout, here->parts).floor())) continue;
      // A layout is reached once for each meaning of its recomputation, and counts for the one that it takes.
      estimate::Plan plan = estimator_.estimate(layout);
      if (plan.recomputes_feed_forward == (redo == Redo::FeedForward)) board_.offer(std::move(plan));
    }
  }

  /// The mean over the ranks of the time for which each waits, at the start and the end, on the chunks before it.
  Seconds least_bubble(const Layout& layout, const PartCosts& parts) const {
    if (problem_.software.framework.design.splits_by_flops) return {};
    const Seconds lightest = std::ranges::min(parts.layers, {}, &Cost::work).work();
    const int layers = problem_.model.layer_count() / layout.chunks();
    return lightest * layers * (layout.pp - 1) / 2;
  }

  const estimate::Problem& problem_;
  const Space& space_;
  estimate::Estimator estimator_;
  Leaderboard& board_;
};

}  // namespace

Ranking search(const estimate::Problem& problem, const layout::LayoutChoices& fixed, int top, Mode mode) {
  const Space space(problem, fixed);
  if (mode != Mode::FittingOnly) space.require_layouts();
  Leaderboard board(top, mode == Mode::FittingOnly);
  if (mode == Mode::Exhaustive) {
    const estimate::Estimator estimator(problem);
    space.for_each([&](const Layout& layout) {
      board.offer(estimator.estimate(layout));
      return true;
    });
  } else {
    Search(problem, space, board).run();
  }
  return {board.take()};
}

}  // namespace caravan::search
