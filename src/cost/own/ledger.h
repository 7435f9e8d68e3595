#pragma once

#include <array>
#include <numeric>
#include <vector>

#include "cost/own/site.h"

// What one year costs with a given fleet.
namespace caravan::own {

enum class Item {
  Servers,
  Network,
  Storage,
  Plant,
  Building,
  Land,
  Power,
  Cooling,
  Space,
  Staff,
  Support,
  Replacements,
  Other,
  Reservation,
  OnDemand
};
constexpr auto names(Item /*tag*/) {
  return std::to_array<std::string_view>({"servers", "network", "storage", "plant", "building", "land", "power",
                                          "cooling", "space", "staff", "support", "replacements", "other",
                                          "reservation", "on_demand"});
}

/// Dollars and GPU-hours of a year, or of several added up.
struct Ledger {
  /// An asset's entry is its depreciation and its cost of capital.
  std::array<double, names(Item{}).size()> items{};
  double depreciation = 0;
  double capital = 0;
  /// Paid for assets. It is no part of the total, which spreads it over their lives.
  double purchases = 0;
  /// The part of the fleet's cost that it would have without any work.
  double standing = 0;
  /// The cost of doing all of the work on demand, and of doing so with all that the fleet could do if never idle.
  double work_on_demand = 0;
  double capacity_on_demand = 0;
  /// What the fleet would cost beyond `standing` if never idle.
  double running_at_capacity = 0;

  double fleet_hours = 0;
  double used_hours = 0;
  /// In hours of the fleet's kind of GPU.
  double rented_hours = 0;
  double energy_kwh = 0;

  double& operator[](Item item) { return items.at(static_cast<std::size_t>(item)); }
  double operator[](Item item) const { return items.at(static_cast<std::size_t>(item)); }
  double total() const { return std::accumulate(items.begin(), items.end(), 0.0); }
  double fleet_cost() const { return total() - (*this)[Item::OnDemand]; }
  Ledger& operator+=(const Ledger& more);
};

/// One workload's part of a year.
struct WorkShare {
  double runs = 0;
  double used_hours = 0;
  double rented_hours = 0;
  double rent = 0;
};

struct Year {
  int nodes = 0;
  Ledger ledger;
  /// What the assets are worth at its end.
  double book_value = 0;
  /// The GPUs that would be busy at the peak of the work that cannot wait.
  double peak_gpus = 0;
  std::vector<WorkShare> workloads;
};

int nodes_in(const std::vector<Purchase>& fleet, int year);

Year price_year(const Site& site, const Supply& supply, const std::vector<Purchase>& fleet, int year);

}  // namespace caravan::own
