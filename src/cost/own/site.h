#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fields.h"

// The site file: what could be bought or rented, and the work to do. docs/cost.md describes the format.
namespace caravan::own {

inline constexpr double kHoursPerYear = 8760;
inline constexpr int kMaxNodes = 1'000'000;

/// The members are named as the file's keys, which the template explains.
struct Costs {
  double node_usd = 0;
  double node_kw = 0;
  double network_usd = 0;
  double network_usd_per_node = 0;
  double storage_usd = 0;
  double storage_usd_per_node = 0;
  double plant_usd = 0;
  double building_usd = 0;
  double land_usd = 0;
  double server_life_years = 0;
  double network_life_years = 0;
  double facility_life_years = 0;
  double resale_share = 0;
  double cost_of_capital = 0;
  double usd_per_kwh = 0;
  double pue = 0;
  double idle_power_share = 0;
  double space_usd_per_kw_month = 0;
  double rack_kw = 0;
  double rack_usd_per_month = 0;
  double staff_usd_per_year = 0;
  double staff_usd_per_node_year = 0;
  double support_share = 0;
  double replacement_share = 0;
  double other_usd_per_year = 0;
};

struct CostKey {
  std::string_view name;
  double Costs::*member;
  double min;
  double max;
};
std::span<const CostKey> cost_keys();

enum class WorkKind { Training, FineTuning, Evaluation, OnlineInference, BatchInference };
constexpr auto names(WorkKind /*tag*/) {
  return std::to_array<std::string_view>(
      {"training", "fine-tuning", "evaluation", "online-inference", "batch-inference"});
}

constexpr bool trains(WorkKind kind) { return kind == WorkKind::Training || kind == WorkKind::FineTuning; }

/// What a workload may say beside its model. They mean what the flags of `plan` and of `inference` do.
inline constexpr auto kTrainingKeys =
    std::to_array<std::string_view>({"gpus", "seq", "global_batch", "method", "precision", "framework"});
inline constexpr auto kServingKeys = std::to_array<std::string_view>(
    {"context", "output_tokens", "weights", "kv_cache", "time_to_first_token", "time_per_token"});

struct SiteWorkload {
  std::string name;
  WorkKind kind = WorkKind::Training;
  /// Successful ones, in its first year.
  double runs_per_year = 1;
  /// Of one run.
  std::optional<double> tokens;
  double growth = 0;
  /// Years count from 0 here, and from 1 for users.
  int first_year = 0;
  int last_year = 0;
  /// The share of the year into which its work falls; 0 for work that can wait for idle GPUs.
  double busy_share = 1;
  /// Its speed comes from a model, and not from the file.
  bool predicted = false;
};

struct Purchase {
  int year = 0;
  int nodes = 0;
  /// Over the quote's `node_usd`.
  double price_factor = 1;
};

enum class SupplyKind { Owned, Reserved, OnDemand };
constexpr auto names(SupplyKind /*tag*/) { return std::to_array<std::string_view>({"owned", "reserved", "on-demand"}); }

/// A quote or a rental.
struct Supply {
  std::string name;
  SupplyKind kind = SupplyKind::Owned;
  int gpus_per_node = 1;
  /// Of one GPU, over the one that the file's hours and throughputs are stated for.
  double speed = 1;
  /// Empty if the fleet is to be sized.
  std::vector<Purchase> purchases;
  /// For each workload, the GPU-hours of one run that nothing disturbs.
  std::vector<double> run_hours;

  Costs costs;

  double usd_per_gpu_hour = 0;
  /// For which the price and the number of nodes are fixed.
  int term_years = 1;
  double price_change_per_year = 0;
};

struct Site {
  std::string name;
  int years = 0;
  int payments_per_year = 1;
  /// For present values.
  double discount_rate = 0;
  /// The share of a fleet's hours that jobs hold when there is work enough.
  double utilisation = 0;
  /// The share of the hours held that failed jobs waste.
  double failed_share = 0;
  /// The quotes come first, and there is at least one.
  std::vector<Supply> supplies;
  std::vector<SiteWorkload> workloads;
  /// The keys that some quote takes from the template.
  std::vector<std::string> defaults;
};

/// What a workload's table says about its model.
struct ModelWork {
  Field table;
  WorkKind kind;
  /// Files or presets.
  std::string model;
  std::string cluster;
};
/// Gives tokens a second for each GPU.
using PredictSpeed = std::function<double(const ModelWork&)>;

std::string_view site_template();
Site read_site(const std::string& path, const PredictSpeed& predict);

}  // namespace caravan::own
