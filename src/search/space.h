#pragma once

#include <optional>
#include <string>
#include <vector>

#include "estimate/problem.h"
#include "framework/rules.h"
#include "search/balance.h"

namespace caravan::search {

/// The legal layouts that agree with the user's choices and keep to the problem's limits, as a tree. Each level fills
/// in some fields of the layout that it is given. The problem must outlive it.
class Space {
 public:
  using Layouts = std::vector<layout::Layout>;

  Space(const estimate::Problem& problem, const layout::LayoutChoices& fixed);

  /// Sets tp, cp, ep, etp, sequence parallelism and the micro-batch: all that decides what an operation costs.
  Layouts meshes() const;
  std::vector<layout::Recompute> recomputations() const;
  /// Sets pp and the order.
  Layouts depths(const layout::Layout& mesh) const;
  /// Sets ZeRO and offloading, once the recomputation is set.
  Layouts savers(const layout::Layout& layout) const;
  /// Sets the schedule and vpp.
  Layouts pipelines(const layout::Layout& layout) const;

  /// What is left for `balance` to choose.
  Freedom freedom(layout::Recompute recompute) const;

  const layout::LayoutChoices& fixed() const { return fixed_; }

  /// Calls `visit` with every layout, until it returns false.
  template <typename Visit>
  void for_each(Visit visit) const;
  bool empty() const;
  /// Refuses an empty space as bad input, with the rule that the simplest layout breaks.
  void require_layouts() const;

 private:
  /// Refuses a space that only its launch rule leaves empty.
  void require_launch() const;
  std::vector<int> shard_degrees(const layout::Layout& layout) const;
  std::vector<int> degrees(framework::Axis axis, std::optional<int> fixed, int ranks, std::int64_t most) const;

  const estimate::Problem& problem_;
  const framework::Rules& rules_;
  layout::LayoutChoices fixed_;
  framework::Rulebook rulebook_;
  std::vector<int> depths_;
};

/// For comparing many jobs: the same choices without the axes that seldom win, which leaves about a tenth of the
/// layouts.
layout::LayoutChoices for_survey(const estimate::Problem& problem, const layout::LayoutChoices& fixed);

template <typename Visit>
void Space::for_each(Visit visit) const {
  for (const layout::Layout& mesh : meshes()) {
    for (layout::Layout deep : depths(mesh)) {
      for (const layout::Recompute recompute : recomputations()) {
        deep.recompute = recompute;
        for (const layout::Layout& saving : savers(deep)) {
          for (const layout::Layout& layout : pipelines(saving)) {
            if (!visit(layout)) return;
          }
        }
      }
    }
  }
}

}  // namespace caravan::search
