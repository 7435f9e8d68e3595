#include "placement/balance.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "placement/rebalance.h"

namespace caravan::placement {
namespace {

constexpr int kMaxRedundantExperts = 64;
/// Divided by the ranks: lowering the busiest load takes about a move for each of them.
constexpr double kDefaultGain = 0.01;

void check_division(const std::string& path, int experts, int ranks) {
  if (experts % ranks == 0) return;
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= experts; ++divisor) {
    if (experts % divisor == 0) divisors.push_back(divisor);
  }
  throw InputError("--ep is {}, but must divide the {} of {}: {}", ranks, counted(experts, "expert"), path,
                   join(divisors));
}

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

Table placement_table(const LayerLoads& layer, const Placement& placement) {
  const std::vector<double> loads = member_loads(placement, layer.loads);
  const double mean = mean_load(layer.loads, placement.members());
  Table table({"Rank", "Load", "<Experts", placement.redundant_per_member() > 0 ? "<Copies" : "<"});
  int rank = 0;
  for (const std::vector<int>& list : lists_of(placement)) {
    const auto redundant = list.begin() + placement.owned_per_member();
    table.add({std::to_string(rank), fmt::format("{:.3f}", loads[rank] / mean),
               join(std::vector(list.begin(), redundant), " "), join(std::vector(redundant, list.end()), " ")});
    ++rank;
  }
  return table;
}

/// Says so where swaps alone cannot get near the mean.
std::string advice(const Balance& balance) {
  if (balance.before.redundant_per_member() > 0) return "";
  double hottest = 0;
  for (const BalancedLayer& row : balance.layers) {
    const LayerLoads& layer = row.layer;
    hottest = std::max(hottest, std::ranges::max(layer.loads) / mean_load(layer.loads, balance.before.members()));
  }
  if (hottest < 1.01) return "";
  return fmt::format("One expert alone has {:.2f} times a rank's mean load. --spare-slots 1 lets copies share it.",
                     hottest);
}

}  // namespace

void list_settings(Settings& settings, BalanceRequest& request) {
  settings.group("Options");
  settings.add("LOADS", request.loads, "FILE", "A CSV file: layer,expert,tokens, or a row of loads for each layer")
      .input()
      .required();
  settings.add("--ep", request.ep, "N", "Ranks that share the experts").range(1, kMaxLoadExperts).required();
  settings.add("--spare-slots", request.redundant_experts, "K", "Copies of hot experts that each rank has room for")
      .range(0, kMaxRedundantExperts);
  settings.add("--min-gain", request.min_gain, "X", "The fall in imbalance that is worth moving one expert")
      .range(0, 100)
      .by_default(fmt::format("{} / N", kDefaultGain));
  settings.add("--placement", request.show_placements, "", "List each rank's experts below the table");
  request.output.list_json(settings);
}

void list_columns(Columns<BalancedLayer>& columns) {
  using Row = BalancedLayer;
  const auto ratio = [](double value) { return fmt::format("{:.3f}", value); };
  columns.name("BalancedLayer", "Where one layer's experts go.");
  columns
      .add("layer", "<Layer",
           [](const Row& row) { return row.layer.number ? Json(*row.layer.number) : Json(row.layer.name); })
      .shown([](const Row& row) { return row.layer.name; });
  columns.add("imbalance_before", "Before", &Row::imbalance_before).format(ratio);
  columns.add("imbalance_after", "After", &Row::imbalance_after).format(ratio);
  columns.add("experts_moved", "Experts moved", &Row::experts_moved);
  columns.add("copies", "Copies", [](const Row& row) { return copies(row.placement); });
  columns.add("placement", [](const Row& row) { return lists_of(row.placement); });
}

void list_columns(Columns<Balance>& columns) {
  columns.name("Balance", "A placement for each layer.");
  columns.add("experts", [](const Balance& row) { return row.before.experts(); });
  columns.add("ep", [](const Balance& row) { return row.before.members(); });
  columns.add("spare_slots", [](const Balance& row) { return row.before.redundant_per_member(); });
  columns.add("layers", &Balance::layers);
}

void compose(Document& document, const Balance& balance) {
  const Placement& before = balance.before;
  double worst_before = 0;
  double worst_after = 0;
  int moved = 0;
  for (const BalancedLayer& row : balance.layers) {
    worst_before = std::max(worst_before, row.imbalance_before);
    worst_after = std::max(worst_after, row.imbalance_after);
    moved += row.experts_moved;
  }
  document.section().say(fmt::format("{} on {}, with {} each. Imbalance is the busiest rank's load over the mean.",
                                     counted(before.experts(), "expert"), counted(before.members(), "rank"),
                                     counted(before.redundant_per_member(), "redundant expert")));
  document.section().table(Table::of(balance.layers));
  document.section()
      .say(fmt::format("Worst layer: {:.3f} before, {:.3f} after. {} moved in all.", worst_before, worst_after,
                       counted(moved, "expert")))
      .say(advice(balance))
      .say(balance.shows_placements ? "" : "--placement or --json lists each rank's experts.");
  if (!balance.shows_placements) return;
  for (const BalancedLayer& row : balance.layers)
    document.section("", "Layer " + printable(row.layer.name)).table(placement_table(row.layer, row.placement));
}

Balance run_balance(const BalanceRequest& request) {
  const LoadFile file = read_loads(CsvTable::read(request.loads));
  const int experts = static_cast<int>(file.layers.front().loads.size());
  check_division(request.loads, experts, request.ep);
  if (file.first_expert != 0)
    complain(request.loads + " numbers its experts from 1; the placements number them from 0");

  const double min_gain = request.min_gain.value_or(kDefaultGain / request.ep);
  const Placement before = Placement::in_order(experts, request.ep, request.redundant_experts);
  Balance balance{before, {}, request.show_placements};
  for (const LayerLoads& layer : file.layers) {
    const double mean = std::accumulate(layer.loads.begin(), layer.loads.end(), 0.0) / request.ep;
    const Placement after = rebalance(before, layer.loads, {.move = min_gain * mean});
    balance.layers.push_back(
        {layer, after, imbalance(before, layer.loads), imbalance(after, layer.loads), experts_moved(before, after)});
  }
  return balance;
}

}  // namespace caravan::placement
