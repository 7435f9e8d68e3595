#include "placement/balance_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/report/table.h"
#include "base/text.h"
#include "placement/rebalance.h"

namespace caravan::placement {
namespace {

std::vector<std::vector<int>> lists_of(const Placement& placement) {
  std::vector<std::vector<int>> lists(placement.members());
  for (int member = 0; member < placement.members(); ++member) {
    for (const ExpertId expert : placement.experts_of(member)) lists[member].push_back(expert.value());
  }
  return lists;
}

int copies(const Placement& placement) {
  int held = 0;
  for (int member = 0; member < placement.members(); ++member) held += std::ssize(placement.experts_of(member));
  return held - placement.experts();
}

/// What each rank would carry if all were even; 1 if there is no load, so that it can divide.
double mean_load(const std::vector<double>& loads, int members) {
  const double total = std::accumulate(loads.begin(), loads.end(), 0.0);
  return total > 0 ? total / members : 1;
}

std::string placement_text(const LayerLoads& layer, const Placement& placement) {
  const std::vector<double> loads = member_loads(placement, layer.loads);
  const double mean = mean_load(layer.loads, placement.members());
  Table table({"Rank", "Load", "<Experts", placement.spare_per_member() > 0 ? "<Copies" : "<"});
  int rank = 0;
  for (const std::vector<int>& list : lists_of(placement)) {
    const auto spare = list.begin() + placement.owned_per_member();
    table.add({std::to_string(rank), fmt::format("{:.3f}", loads[rank] / mean),
               join(std::vector(list.begin(), spare), " "), join(std::vector(spare, list.end()), " ")});
    ++rank;
  }
  return fmt::format("\nLayer {}\n{}", printable(layer.name), table.render());
}

/// Says so where swaps alone cannot get near the mean.
std::string advice(const Balanced& balanced) {
  if (balanced.before.spare_per_member() > 0) return "";
  double hottest = 0;
  for (const LayerLoads& layer : balanced.layers) {
    hottest = std::max(hottest, std::ranges::max(layer.loads) / mean_load(layer.loads, balanced.before.members()));
  }
  if (hottest < 1.01) return "";
  return fmt::format("One expert alone has {:.2f} times a rank's mean load. --spare-slots 1 lets copies share it.\n",
                     hottest);
}

}  // namespace

std::string balance_text(const Balanced& balanced, bool with_placements) {
  const Placement& before = balanced.before;
  Table table({"<Layer", "Before", "After", "Experts moved", "Copies"});
  std::string placements;
  double worst_before = 0;
  double worst_after = 0;
  int all_moved = 0;
  for (std::size_t i = 0; i < balanced.layers.size(); ++i) {
    const LayerLoads& layer = balanced.layers[i];
    const Placement& after = balanced.after[i];
    const double was = imbalance(before, layer.loads);
    const double is = imbalance(after, layer.loads);
    const int moved = experts_moved(before, after);
    table.add({printable(layer.name), fmt::format("{:.3f}", was), fmt::format("{:.3f}", is), std::to_string(moved),
               std::to_string(copies(after))});
    worst_before = std::max(worst_before, was);
    worst_after = std::max(worst_after, is);
    all_moved += moved;
    if (with_placements) placements += placement_text(layer, after);
  }
  return fmt::format(
      "{} on {}, with {} each. Imbalance is the busiest rank's load over the mean.\n\n{}\n"
      "Worst layer: {:.3f} before, {:.3f} after. {} moved in all.\n{}{}",
      counted(before.experts(), "expert"), counted(before.members(), "rank"),
      counted(before.spare_per_member(), "spare slot"), table.render(), worst_before, worst_after,
      counted(all_moved, "expert"), advice(balanced),
      with_placements ? placements : "--placement or --json lists each rank's experts.\n");
}

Json balance_json(const Balanced& balanced) {
  Json layers = Json::list();
  for (std::size_t i = 0; i < balanced.layers.size(); ++i) {
    const LayerLoads& layer = balanced.layers[i];
    const Placement& after = balanced.after[i];
    layers.push(Json::object({{"layer", layer.number ? Json(*layer.number) : Json(layer.name)},
                              {"imbalance_before", imbalance(balanced.before, layer.loads)},
                              {"imbalance_after", imbalance(after, layer.loads)},
                              {"experts_moved", experts_moved(balanced.before, after)},
                              {"copies", copies(after)},
                              {"placement", lists_of(after)}}));
  }
  return Json::object({{"experts", balanced.before.experts()},
                       {"ep", balanced.before.members()},
                       {"spare_slots", balanced.before.spare_per_member()},
                       {"layers", layers}});
}

}  // namespace caravan::placement
