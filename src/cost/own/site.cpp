#include "cost/own/site.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/files.h"
#include "base/presets.h"
#include "cluster/cluster_file.h"

namespace caravan::own {
namespace {

constexpr double kMaxUsd = 1e13;
constexpr int kMaxYears = 30;
constexpr std::size_t kMaxEntries = 64;

constexpr CostKey kCostKeys[] = {{"node_usd", &Costs::node_usd, 1, kMaxUsd},
                                 {"node_kw", &Costs::node_kw, 0.01, 1000},
                                 {"network_usd", &Costs::network_usd, 0, kMaxUsd},
                                 {"network_usd_per_node", &Costs::network_usd_per_node, 0, kMaxUsd},
                                 {"storage_usd", &Costs::storage_usd, 0, kMaxUsd},
                                 {"storage_usd_per_node", &Costs::storage_usd_per_node, 0, kMaxUsd},
                                 {"plant_usd", &Costs::plant_usd, 0, kMaxUsd},
                                 {"building_usd", &Costs::building_usd, 0, kMaxUsd},
                                 {"land_usd", &Costs::land_usd, 0, kMaxUsd},
                                 {"server_life_years", &Costs::server_life_years, 1, 50},
                                 {"network_life_years", &Costs::network_life_years, 1, 50},
                                 {"facility_life_years", &Costs::facility_life_years, 1, 100},
                                 {"resale_share", &Costs::resale_share, 0, 1},
                                 {"cost_of_capital", &Costs::cost_of_capital, 0, 0.9},
                                 {"usd_per_kwh", &Costs::usd_per_kwh, 0, 2},
                                 {"pue", &Costs::pue, 1, 5},
                                 {"idle_power_share", &Costs::idle_power_share, 0, 1},
                                 {"space_usd_per_kw_month", &Costs::space_usd_per_kw_month, 0, 1e5},
                                 {"rack_kw", &Costs::rack_kw, 1, 2000},
                                 {"rack_usd_per_month", &Costs::rack_usd_per_month, 0, 1e7},
                                 {"staff_usd_per_year", &Costs::staff_usd_per_year, 0, kMaxUsd},
                                 {"staff_usd_per_node_year", &Costs::staff_usd_per_node_year, 0, kMaxUsd},
                                 {"support_share", &Costs::support_share, 0, 1},
                                 {"replacement_share", &Costs::replacement_share, 0, 1},
                                 {"other_usd_per_year", &Costs::other_usd_per_year, 0, kMaxUsd}};

/// Keys are checked before values, so that a misspelt key is reported as such and not as a missing one.
void refuse_all_but_costs_and(const Field& table, std::initializer_list<std::string_view> others) {
  for (const CostKey& key : kCostKeys) table[key.name];
  table.refuse_keys_but(others);
}

std::vector<Field> entries(const Field& list) {
  if (list.is_table()) list.refuse("must be a list; put two pairs of brackets around its heading");
  std::vector<Field> items = list.items();
  if (items.size() > kMaxEntries) list.refuse(fmt::format("may have at most {} entries", kMaxEntries));
  return items;
}

int whole(const Field& field, Range range, std::optional<std::int64_t> fallback = {}) {
  return static_cast<int>(field.integer(range, fallback));
}

/// A file beside the site file, or else the name as it is.
std::string located(const Field& field, std::string_view kind) {
  const std::filesystem::path folder = std::filesystem::path(field.source()).parent_path();
  const std::string name = field.text();
  if (find_preset(kind, name)) return own_version(kind, name, folder.empty() ? "." : folder).value_or(name);
  std::error_code ignored;
  return std::filesystem::exists(folder / name, ignored) ? (folder / name).string() : name;
}

SiteWorkload read_workload(const Field& table, int years) {
  constexpr std::array kDefaultBusyShare{0.9, 0.5, 0.3, 0.5, 0.0};
  for (const std::string_view key : kTrainingKeys) table[key];
  for (const std::string_view key : kServingKeys) table[key];
  table.refuse_keys_but({"name", "kind", "runs_per_year", "growth", "first_year", "last_year", "busy_share",
                         "gpu_hours", "tokens", "tokens_per_gpu_s", "model"});
  SiteWorkload work{.kind = table["kind"].choice<WorkKind>()};
  work.name = printable(table["name"].text(name_of(work.kind)));
  work.runs_per_year = table["runs_per_year"].number(1e-3, 1e12, 1);
  work.growth = table["growth"].number(-0.99, 10, 0);
  work.first_year = whole(table["first_year"], {1, years}, 1) - 1;
  work.last_year = whole(table["last_year"], {work.first_year + 1, kMaxYears}, years) - 1;
  work.busy_share = table["busy_share"].number(0, 1, kDefaultBusyShare.at(static_cast<std::size_t>(work.kind)));
  if (work.busy_share > 0 && work.busy_share < 1e-3) table["busy_share"].refuse("must be 0, or at least 0.001");

  const Field tokens = table["tokens"];
  if (tokens.is_text()) work.tokens = static_cast<double>(parse_count(tokens.text(), tokens.where()));
  if (tokens.present() && !tokens.is_text()) work.tokens = tokens.number(1, 1e18);
  if (work.tokens == 0.0) tokens.refuse("must be above zero");

  work.predicted = table["model"].present();
  const std::array ways{table["gpu_hours"].present(), table["tokens_per_gpu_s"].present(), work.predicted};
  if (std::ranges::count(ways, true) != 1 || !(ways[0] || work.tokens)) {
    throw InputError("{} needs exactly one of: gpu_hours; tokens with model; tokens with tokens_per_gpu_s",
                     table.where());
  }
  const auto refuse_unless = [&](bool wanted, const auto& keys, std::string_view kinds) {
    for (const std::string_view key : keys) {
      if (!wanted && table[key].present()) table[key].refuse(fmt::format("only {} with a model takes it", kinds));
    }
  };
  refuse_unless(work.predicted && trains(work.kind), kTrainingKeys, "training or fine-tuning");
  refuse_unless(work.predicted && !trains(work.kind), kServingKeys, "inference or evaluation");
  return work;
}

class Reader {
 public:
  Reader(Field file, const PredictSpeed& predict)
      : file_(std::move(file)), template_(Field::parse_toml(site_template(), "the template")), predict_(predict) {}

  Site read(std::string name) {
    file_.refuse_keys_but(
        {"name", "years", "payments_per_year", "utilisation", "failed_share", "costs", "quote", "rental", "workload"});
    refuse_all_but_costs_and(file_["costs"], {});
    site_.name = std::move(name);
    site_.years = whole(setting("years"), {1, kMaxYears});
    site_.payments_per_year = whole(setting("payments_per_year"), {1, 12});
    site_.utilisation = setting("utilisation").number(0.001, 1);
    site_.failed_share = setting("failed_share").number(0, 0.99);
    for (const Field& table : entries(file_["workload"])) site_.workloads.push_back(read_workload(table, site_.years));

    std::vector<Field> tables = entries(file_["quote"]);
    if (tables.empty()) throw InputError("{} has no [[quote]]; `caravan own --template` shows one", file_.source());
    for (const Field& table : tables) site_.supplies.push_back(read_quote(table));
    site_.discount_rate = site_.supplies.front().costs.cost_of_capital;
    for (const Field& table : entries(file_["rental"])) {
      site_.supplies.push_back(read_rental(table));
      tables.push_back(table);
    }
    if (!site_.workloads.empty() && std::ranges::count(site_.supplies, SupplyKind::OnDemand, &Supply::kind) == 0) {
      throw InputError("{} has workloads, so it needs a [[rental]] without term_years, to price what a fleet cannot do",
                       file_.source());
    }
    for (std::size_t i = 0; i < tables.size(); ++i) time_workloads(tables[i], site_.supplies[i]);
    return site_;
  }

 private:
  Field by_default(const Field& defaults, std::string_view key) {
    if (std::ranges::count(site_.defaults, key) == 0) site_.defaults.emplace_back(key);
    return defaults[key];
  }

  Field setting(std::string_view key) { return file_[key].present() ? file_[key] : by_default(template_, key); }

  Field cost(const Field& quote, std::string_view key) {
    if (quote[key].present()) return quote[key];
    if (file_["costs"][key].present()) return file_["costs"][key];
    return template_["costs"][key].present() ? by_default(template_["costs"], key) : quote[key];
  }

  /// Two kinds of GPU that both leave `speed` out would be taken for equally fast.
  void check_speed_is_known(const Field& table, const std::string& accelerator) {
    const bool all_predicted =
        !site_.workloads.empty() && std::ranges::all_of(site_.workloads, &SiteWorkload::predicted);
    if (all_predicted || table["speed"].present()) return;
    if (unit_accelerator_.empty()) unit_accelerator_ = accelerator;
    if (accelerator != unit_accelerator_) {
      throw InputError("give the speed of its {} over that of the {}", accelerator, unit_accelerator_);
    }
  }

  Supply read_supply(const Field& table, SupplyKind kind) {
    Supply supply{.name = printable(table["name"].text()), .kind = kind};
    if (std::ranges::count(site_.supplies, supply.name, &Supply::name) > 0) table["name"].refuse("is already taken");
    int default_gpus = 8;
    try {
      if (table["cluster"].present()) {
        const cluster::Cluster cluster = cluster::load_cluster(located(table["cluster"], "clusters"));
        default_gpus = cluster.gpus_per_node;
        check_speed_is_known(table, cluster.accelerator.name);
      }
    } catch (const InputError& error) {
      throw InputError("{}: {}", table.where(), error.what());
    }
    supply.gpus_per_node = whole(table["gpus_per_node"], {1, 1024}, default_gpus);
    supply.speed = table["speed"].number(0.01, 100, 1);
    if (table["nodes"].present()) supply.purchases.push_back({.nodes = whole(table["nodes"], {1, kMaxNodes})});
    return supply;
  }

  Supply read_quote(const Field& table) {
    refuse_all_but_costs_and(table, {"name", "cluster", "gpus_per_node", "speed", "nodes", "purchases"});
    Supply quote = read_supply(table, SupplyKind::Owned);
    for (const CostKey& key : kCostKeys) quote.costs.*key.member = cost(table, key.name).number(key.min, key.max);
    if (table["nodes"].present() && table["purchases"].present()) table["nodes"].refuse("purchases are given too");
    for (const Field& stage : entries(table["purchases"])) {
      stage.refuse_keys_but({"year", "nodes", "node_usd"});
      quote.purchases.push_back({whole(stage["year"], {1, site_.years}) - 1, whole(stage["nodes"], {1, kMaxNodes}),
                                 stage["node_usd"].number(1, kMaxUsd, quote.costs.node_usd) / quote.costs.node_usd});
    }
    if (quote.purchases.empty() && site_.workloads.empty()) {
      throw InputError("{} needs nodes or purchases, as there is no [[workload]] to size it for", table.where());
    }
    return quote;
  }

  Supply read_rental(const Field& table) {
    table.refuse_keys_but({"name", "cluster", "gpus_per_node", "speed", "nodes", "usd_per_gpu_hour", "term_years",
                           "price_change_per_year"});
    const bool reserved = table["term_years"].present();
    if (!reserved && table["nodes"].present()) table["nodes"].refuse("only a rental with term_years holds nodes");
    Supply rental = read_supply(table, reserved ? SupplyKind::Reserved : SupplyKind::OnDemand);
    rental.usd_per_gpu_hour = table["usd_per_gpu_hour"].number(0.001, 1000);
    rental.term_years = whole(table["term_years"], {1, site_.years}, 1);
    rental.price_change_per_year = table["price_change_per_year"].number(-0.9, 1, 0);
    return rental;
  }

  void time_workloads(const Field& table, Supply& supply) {
    const std::vector<Field> tables = file_["workload"].items();
    for (std::size_t i = 0; i < tables.size(); ++i) {
      const Field& stated = tables[i];
      const SiteWorkload& work = site_.workloads[i];
      if (stated["gpu_hours"].present()) {
        supply.run_hours.push_back(stated["gpu_hours"].number(1e-9, 1e11) / supply.speed);
        continue;
      }
      if (work.predicted && !table["cluster"].present()) {
        throw InputError("{} needs a cluster, as workload {} names a model", table.where(), quote(work.name));
      }
      double speed = 0;
      if (work.predicted) {
        const std::string cluster = located(table["cluster"], "clusters");
        double& known = speeds_[{i, cluster}];
        if (known == 0) known = predict_({stated, work.kind, located(stated["model"], "models"), cluster});
        speed = known;
      } else {
        speed = stated["tokens_per_gpu_s"].number(1e-3, 1e9) * supply.speed;
      }
      supply.run_hours.push_back(work.tokens.value() / speed / 3600);
    }
  }

  Field file_;
  Field template_;
  const PredictSpeed& predict_;
  Site site_;
  /// The first that has no speed of its own.
  std::string unit_accelerator_;
  /// By workload and cluster.
  std::map<std::pair<std::size_t, std::string>, double> speeds_;
};

}  // namespace

std::span<const CostKey> cost_keys() { return kCostKeys; }

std::string_view site_template() { return find_preset("sites", "template").value(); }

Site read_site(const std::string& path, const PredictSpeed& predict) {
  auto [file, name, text] = parse_layered_toml("sites", read_text(path), path);
  return Reader(std::move(file), predict).read(std::move(name));
}

}  // namespace caravan::own
