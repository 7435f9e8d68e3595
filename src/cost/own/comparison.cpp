#include "cost/own/comparison.h"

#include <algorithm>
#include <cmath>

namespace caravan::own {
namespace {

/// Years through which the fleet has one size.
struct Stretch {
  int first = 0;
  int end = 0;
  int nodes = 0;
};

/// The cost is convex in the nodes but for the steps of whole racks, so the last of the range is scanned.
int cheapest_size(const Site& site, const Supply& supply, const Stretch& stretch) {
  constexpr int kScanned = 128;
  const auto cost = [&](int nodes) {
    double sum = 0;
    for (int year = stretch.first; year < stretch.end; ++year) {
      sum += price_year(site, supply, {{.nodes = nodes}}, year).ledger.total();
    }
    return sum;
  };
  int low = supply.kind == SupplyKind::Owned ? 1 : 0;
  int high = kMaxNodes;
  while (high - low > kScanned) {
    const int third = (high - low) / 3;
    if (cost(low + third) <= cost(high - third)) {
      high -= third;
    } else {
      low += third;
    }
  }
  std::pair best{cost(low), low};
  for (int nodes = low + 1; nodes <= high; ++nodes) best = std::min(best, {cost(nodes), nodes});
  return best.second;
}

/// A reservation can change with each term. An owned fleet cannot shrink, so a year that wants fewer nodes than the one
/// before is sized together with it: the pool-adjacent-violators algorithm.
std::vector<Purchase> choose_fleet(const Site& site, const Supply& supply) {
  if (supply.kind == SupplyKind::OnDemand || !supply.purchases.empty()) return supply.purchases;
  std::vector<Stretch> stretches;
  for (int year = 0; year < site.years; year += supply.term_years) {
    Stretch next{year, std::min(year + supply.term_years, site.years)};
    if (site.workloads.empty()) {
      const Supply& first = site.supplies.front();
      const double gpus = 1.0 * nodes_in(first.purchases, next.end - 1) * first.gpus_per_node * first.speed;
      next.nodes = static_cast<int>(std::min(1.0 * kMaxNodes, std::ceil(gpus / supply.speed / supply.gpus_per_node)));
    } else {
      next.nodes = cheapest_size(site, supply, next);
    }
    while (supply.kind == SupplyKind::Owned && !stretches.empty() && stretches.back().nodes > next.nodes) {
      next.first = stretches.back().first;
      stretches.pop_back();
      next.nodes = cheapest_size(site, supply, next);
    }
    stretches.push_back(next);
  }
  std::vector<Purchase> fleet;
  for (const Stretch& stretch : stretches) {
    const int more = stretch.nodes - nodes_in(fleet, stretch.first);
    if (more != 0) fleet.push_back({stretch.first, more});
  }
  return fleet;
}

Outcome price(const Site& site, const Supply& supply, const std::vector<Purchase>& fleet) {
  Outcome outcome{supply, fleet};
  Ledger& sum = outcome.sum;
  for (int year = 0; year < site.years; ++year) {
    const Ledger& ledger = outcome.years.emplace_back(price_year(site, supply, fleet, year)).ledger;
    sum += ledger;
    outcome.present_value += ledger.total() / std::pow(1 + site.discount_rate, year + 1);
  }
  double work = 0;
  if (site.workloads.empty()) work = (sum.used_hours + sum.rented_hours) * supply.speed * (1 - site.failed_share);
  for (std::size_t i = 0; i < site.workloads.size(); ++i) {
    WorkCost cost;
    double runs = 0;
    for (const Year& year : outcome.years) {
      const WorkShare& share = year.workloads[i];
      runs += share.runs;
      cost.hours += share.used_hours + share.rented_hours;
      cost.cost += share.rent + (share.used_hours > 0 ? sum.fleet_cost() * share.used_hours / sum.used_hours : 0);
    }
    const SiteWorkload& workload = site.workloads[i];
    if (workload.kind != WorkKind::OnlineInference) cost.per_run = cost.cost / runs;
    if (workload.tokens) cost.per_million_tokens = 1e6 * cost.cost / (runs * *workload.tokens);
    outcome.workloads.push_back(cost);
    work += runs * site.supplies.front().run_hours[i];
  }
  outcome.unit_cost = sum.total() / work;
  return outcome;
}

double weight(const Sensitivity& entry) {
  const auto& [lower, higher] = entry.saving;
  return std::abs(lower && higher ? *higher - *lower : entry.cost_change[1] - entry.cost_change[0]);
}

std::vector<Sensitivity> weigh_inputs(const Site& site, const Outcome& base) {
  std::vector<Sensitivity> list;
  const auto vary = [&](std::string_view input, const std::function<void(Site&, Costs&, double)>& scale) {
    Sensitivity entry{std::string(input)};
    for (std::size_t side = 0; side < 2; ++side) {
      Site other = site;
      Supply quote = base.supply;
      scale(other, quote.costs, side == 0 ? 1 - kSwing : 1 + kSwing);
      const Outcome outcome = price(other, quote, base.fleet);
      entry.cost_change.at(side) = outcome.unit_cost / base.unit_cost - 1;
      entry.saving.at(side) = outcome.saving();
    }
    if (weight(entry) > 1e-9) list.push_back(entry);
  };
  for (const CostKey& key : cost_keys()) {
    vary(key.name, [&](Site&, Costs& costs, double factor) {
      costs.*key.member = std::clamp(costs.*key.member * factor, key.min, key.max);
    });
  }
  vary("utilisation", [](Site& at, Costs&, double factor) { at.utilisation = std::min(1.0, at.utilisation * factor); });
  vary("failed_share",
       [](Site& at, Costs&, double factor) { at.failed_share = std::min(0.99, at.failed_share * factor); });
  vary("usd_per_gpu_hour", [](Site& at, Costs&, double factor) {
    for (Supply& rental : at.supplies) rental.usd_per_gpu_hour *= factor;
  });
  vary("runs_per_year", [](Site& at, Costs&, double factor) {
    for (SiteWorkload& work : at.workloads) work.runs_per_year *= factor;
  });
  std::ranges::stable_sort(list, std::greater(), weight);
  return list;
}

}  // namespace

std::optional<double> Outcome::utilisation() const {
  return sum.fleet_hours > 0 ? std::optional(sum.used_hours / sum.fleet_hours) : std::nullopt;
}

std::optional<double> Outcome::break_even() const {
  const double margin = sum.capacity_on_demand - sum.running_at_capacity;
  return margin > 0 && sum.standing <= margin ? std::optional(sum.standing / margin) : std::nullopt;
}

std::optional<double> Outcome::saving() const {
  return sum.work_on_demand > 0 ? std::optional(1 - sum.total() / sum.work_on_demand) : std::nullopt;
}

Comparison compare(const Site& site) {
  Comparison result;
  std::vector<Outcome>& outcomes = result.outcomes;
  for (const Supply& supply : site.supplies) outcomes.push_back(price(site, supply, choose_fleet(site, supply)));
  std::ranges::stable_sort(outcomes, {}, &Outcome::unit_cost);
  while (outcomes[result.best_quote].supply.kind != SupplyKind::Owned) ++result.best_quote;
  result.sensitivities = weigh_inputs(site, outcomes[result.best_quote]);
  return result;
}

}  // namespace caravan::own
