#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cost/own/ledger.h"

namespace caravan::own {

/// One workload over all years, with its part of the idle time and of the failed jobs.
struct WorkCost {
  double hours = 0;
  double cost = 0;
  std::optional<double> per_run;
  std::optional<double> per_million_tokens;
};

/// The work done with one supply, and on demand where that falls short.
struct Outcome {
  Supply supply;
  std::vector<Purchase> fleet;
  std::vector<Year> years;
  Ledger sum;
  double present_value = 0;
  /// The cost over the successful work, in a unit that all supplies of a site share.
  double unit_cost = 0;
  std::vector<WorkCost> workloads;

  /// With the hours rented on top.
  double per_used_hour() const { return sum.total() / (sum.used_hours + sum.rented_hours); }
  std::optional<double> utilisation() const;
  /// The part of the standing cost that falls on idle hours.
  double idle_cost() const { return sum.standing * (1 - utilisation().value_or(1)); }
  /// Above it the fleet beats renting on demand. None if it never does, or if there is no such rental.
  std::optional<double> break_even() const;
  /// As a share of what the same work costs on demand.
  std::optional<double> saving() const;
};

inline constexpr double kSwing = 0.2;

/// What comes of one input being lower, and higher, by `kSwing`, once the fleet is bought.
struct Sensitivity {
  std::string input;
  /// Relative, in the cost of the same work.
  std::array<double, 2> cost_change{};
  std::array<std::optional<double>, 2> saving;
};

struct Comparison {
  /// Cheapest first.
  std::vector<Outcome> outcomes;
  /// The cheapest that is owned.
  std::size_t best_quote = 0;
  /// For that one, the weightiest first.
  std::vector<Sensitivity> sensitivities;
};

Comparison compare(const Site& site);

}  // namespace caravan::own
