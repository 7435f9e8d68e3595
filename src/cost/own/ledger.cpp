#include "cost/own/ledger.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace caravan::own {
namespace {

double rental_price(const Supply& rental, int year) {
  const int term_start = year - year % rental.term_years;
  return rental.usd_per_gpu_hour * std::pow(1 + rental.price_change_per_year, term_start);
}

/// The least that some work costs on demand, where `hours` gives its size on each supply; 0 if there is no such rental.
template <typename Hours>
double cheapest_on_demand(const Site& site, int year, const Hours& hours) {
  double least = std::numeric_limits<double>::infinity();
  for (const Supply& rental : site.supplies) {
    if (rental.kind == SupplyKind::OnDemand) least = std::min(least, hours(rental) * rental_price(rental, year));
  }
  return std::isfinite(least) ? least : 0;
}

/// Without workloads a fleet is as busy as the site says, and renting on demand stands in for the first quote.
void fill_fleet(const Site& site, const Supply& supply, int index, Ledger& ledger) {
  const double rate = cheapest_on_demand(site, index, [&](const Supply& other) { return supply.speed / other.speed; });
  ledger.used_hours = ledger.fleet_hours * site.utilisation;
  if (supply.kind == SupplyKind::OnDemand) {
    const Supply& first = site.supplies.front();
    const double gpus = 1.0 * nodes_in(first.purchases, index) * first.gpus_per_node * first.speed / supply.speed;
    ledger.rented_hours = gpus * kHoursPerYear * site.utilisation;
    ledger[Item::OnDemand] = ledger.rented_hours * rental_price(supply, index);
  }
  ledger.work_on_demand = rate * (ledger.used_hours + ledger.rented_hours);
  ledger.capacity_on_demand = rate * ledger.fleet_hours;
}

/// The hours of each workload that a fleet of `gpus` does. The busy times of the workloads are taken to coincide, which
/// is the worst case; work that can wait then fills what is left.
std::vector<double> serve(const std::vector<SiteWorkload>& workloads, const std::vector<double>& hours, double gpus) {
  std::vector<std::size_t> order(hours.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::sort(order, {}, [&](std::size_t i) { return workloads[i].busy_share; });
  const auto level = [&](std::size_t i) { return hours[i] / (workloads[i].busy_share * kHoursPerYear); };

  std::vector<double> load(order.size() + 1);
  double waiting = 0;
  for (std::size_t rank = order.size(); rank-- > 0;) {
    const bool waits = workloads[order[rank]].busy_share == 0;
    load[rank] = load[rank + 1] + (waits ? 0 : level(order[rank]));
    if (waits) waiting += hours[order[rank]];
  }
  std::vector<double> served(hours.size());
  double elapsed = 0;
  double covered = 0;
  for (std::size_t rank = 0; rank < order.size(); ++rank) {
    const double until = workloads[order[rank]].busy_share;
    if (until == 0 || load[rank] == 0) continue;
    covered += (until - elapsed) * std::min(1.0, gpus / load[rank]);
    elapsed = until;
    served[order[rank]] = hours[order[rank]] * std::min(1.0, covered / until);
  }
  const double idle = std::max(0.0, gpus * kHoursPerYear - std::accumulate(served.begin(), served.end(), 0.0));
  for (std::size_t i = 0; i < hours.size(); ++i) {
    if (workloads[i].busy_share == 0 && waiting > 0) served[i] = hours[i] * std::min(1.0, idle / waiting);
  }
  return served;
}

void share_work(const Site& site, const Supply& supply, int index, Year& year) {
  std::vector<double> hours;
  for (const SiteWorkload& work : site.workloads) {
    const bool active = index >= work.first_year && index <= work.last_year;
    const double runs = active ? work.runs_per_year * std::pow(1 + work.growth, index - work.first_year) : 0;
    const double success = work.kind == WorkKind::OnlineInference ? 1 : 1 - site.failed_share;
    hours.push_back(runs * supply.run_hours[hours.size()] / success);
    year.workloads.push_back({.runs = runs});
    if (work.busy_share > 0) year.peak_gpus += hours.back() / (work.busy_share * kHoursPerYear);
  }
  Ledger& ledger = year.ledger;
  const auto served = serve(site.workloads, hours, ledger.fleet_hours / kHoursPerYear * site.utilisation);
  for (std::size_t i = 0; i < hours.size(); ++i) {
    const double rate =
        cheapest_on_demand(site, index, [&](const Supply& other) { return other.run_hours[i] / supply.run_hours[i]; });
    WorkShare& share = year.workloads[i];
    share.used_hours = served[i];
    share.rented_hours = hours[i] - served[i];
    share.rent = share.rented_hours * (supply.kind == SupplyKind::OnDemand ? rental_price(supply, index) : rate);
    ledger.used_hours += share.used_hours;
    ledger.rented_hours += share.rented_hours;
    ledger[Item::OnDemand] += share.rent;
    ledger.work_on_demand += hours[i] * rate;
  }
  const double all = ledger.used_hours + ledger.rented_hours;
  const double idle_rate =
      cheapest_on_demand(site, index, [&](const Supply& other) { return supply.speed / other.speed; });
  ledger.capacity_on_demand = ledger.fleet_hours * (all > 0 ? ledger.work_on_demand / all : idle_rate);
}

struct Asset {
  Item item;
  double price;
  double life;
  double resale_share;
};

/// An asset costs the level payment that repays it with interest over its life, and is then bought again.
void charge(const Asset& asset, int age, double rate, int payments, Year& year) {
  const double resale = asset.price * asset.resale_share;
  const double depreciation = (asset.price - resale) / asset.life;
  const double repaid = -std::expm1(-asset.life * payments * std::log1p(rate / payments));
  const double yearly = repaid > 1e-12 ? (asset.price - resale) * rate / repaid + resale * rate : depreciation;
  const double bought = std::ceil((age + 1) / asset.life);
  year.ledger[asset.item] += yearly;
  year.ledger.depreciation += depreciation;
  year.ledger.capital += yearly - depreciation;
  year.ledger.purchases += asset.price * (bought - std::ceil(age / asset.life));
  year.book_value += resale + depreciation * (bought * asset.life - (age + 1));
}

void charge_assets(const Site& site, const Costs& costs, const std::vector<Purchase>& fleet, int index, Year& year) {
  const auto add = [&](const Asset& asset, int bought) {
    charge(asset, index - bought, costs.cost_of_capital, site.payments_per_year, year);
  };
  const auto add_equipment = [&](double servers, double network, double storage, int bought) {
    add({Item::Servers, servers, costs.server_life_years, costs.resale_share}, bought);
    add({Item::Network, network, costs.network_life_years, 0}, bought);
    add({Item::Storage, storage, costs.server_life_years, 0}, bought);
    year.ledger[Item::Support] += (servers + network + storage) * costs.support_share;
    year.ledger[Item::Replacements] += (servers + network + storage) * costs.replacement_share;
  };
  for (const auto& [bought, nodes, price_factor] : fleet) {
    if (bought > index) continue;
    add_equipment(nodes * costs.node_usd * price_factor, nodes * costs.network_usd_per_node,
                  nodes * costs.storage_usd_per_node, bought);
  }
  const int opened = std::ranges::min(fleet, {}, &Purchase::year).year;
  add_equipment(0, costs.network_usd, costs.storage_usd, opened);
  add({Item::Plant, costs.plant_usd, costs.facility_life_years, 0}, opened);
  add({Item::Building, costs.building_usd, costs.facility_life_years, 0}, opened);
  // Land keeps its value, and outlasts any horizon.
  add({Item::Land, costs.land_usd, 1000, 1}, opened);
}

void charge_operations(const Costs& costs, int nodes, Ledger& ledger) {
  const double kw = nodes * costs.node_kw;
  const double racks = costs.node_kw > costs.rack_kw ? std::ceil(kw / costs.rack_kw)
                                                     : std::ceil(nodes / std::floor(costs.rack_kw / costs.node_kw));
  ledger[Item::Space] = 12 * (kw * costs.space_usd_per_kw_month + racks * costs.rack_usd_per_month);
  ledger[Item::Staff] = costs.staff_usd_per_year + nodes * costs.staff_usd_per_node_year;
  ledger[Item::Other] = costs.other_usd_per_year;

  const double load = ledger.used_hours / ledger.fleet_hours;
  const double kwh = kw * kHoursPerYear * std::lerp(costs.idle_power_share, 1.0, load);
  ledger.energy_kwh = kwh * costs.pue;
  ledger[Item::Power] = kwh * costs.usd_per_kwh;
  ledger[Item::Cooling] = ledger[Item::Power] * (costs.pue - 1);
  ledger.running_at_capacity = kw * kHoursPerYear * (1 - costs.idle_power_share) * costs.pue * costs.usd_per_kwh;
  ledger.standing = ledger.fleet_cost() - load * ledger.running_at_capacity;
}

}  // namespace

Ledger& Ledger::operator+=(const Ledger& more) {
  for (const Item item : all_values<Item>()) (*this)[item] += more[item];
  for (const auto member : {&Ledger::depreciation, &Ledger::capital, &Ledger::purchases, &Ledger::standing,
                            &Ledger::work_on_demand, &Ledger::capacity_on_demand, &Ledger::running_at_capacity,
                            &Ledger::fleet_hours, &Ledger::used_hours, &Ledger::rented_hours, &Ledger::energy_kwh}) {
    this->*member += more.*member;
  }
  return *this;
}

int nodes_in(const std::vector<Purchase>& fleet, int year) {
  int nodes = 0;
  for (const Purchase& purchase : fleet) nodes += purchase.year <= year ? purchase.nodes : 0;
  return nodes;
}

Year price_year(const Site& site, const Supply& supply, const std::vector<Purchase>& fleet, int year) {
  Year priced{.nodes = nodes_in(fleet, year)};
  Ledger& ledger = priced.ledger;
  ledger.fleet_hours = kHoursPerYear * priced.nodes * supply.gpus_per_node;
  if (site.workloads.empty()) {
    fill_fleet(site, supply, year, ledger);
  } else {
    share_work(site, supply, year, priced);
  }
  if (supply.kind == SupplyKind::Reserved) {
    ledger.standing = ledger[Item::Reservation] = ledger.fleet_hours * rental_price(supply, year);
  } else if (priced.nodes > 0) {
    charge_assets(site, supply.costs, fleet, year, priced);
    charge_operations(supply.costs, priced.nodes, ledger);
  }
  return priced;
}

}  // namespace caravan::own
