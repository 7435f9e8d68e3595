#pragma once

#include <set>
#include <unordered_map>

#include "base/csv.h"
#include "cost/offers/machines.h"

namespace caravan::offers {

struct Price {
  Market market = Market::OnDemand;
  /// For a node and an hour, as it is written: zero and less too.
  double dollars = 0;
  std::optional<Seconds> commitment = std::nullopt;
};

/// What one row says is for rent, in any format.
struct Listing {
  /// Without its machine, and what its prices say.
  Offer offer;
  double gpus = 0;
  std::optional<Form> form;
  /// The readings of one GPU's memory.
  std::vector<Bytes> gpu_memories;
  std::optional<Bytes> host_memory;
  std::optional<Network> network;
  std::vector<std::string> assumed;
  std::vector<Price> prices;
  /// It is a row of SkyPilot's own catalog.
  bool is_skypilots = false;
};

/// Turns the rows of several tables into a catalog, and accounts for those that give no offer.
class CatalogBuilder {
 public:
  /// Starts a source. The rows that follow are of this table.
  Catalog::Source& open(const CsvTable& table, std::size_t header);
  void add(const CsvRow& row, Listing listing);
  /// `detail` is what the row says.
  void skip(const CsvRow& row, const std::string& reason, std::string_view detail);
  /// Once for each text.
  void warn(const std::string& text);

  /// Throws once there are too many offers, or kinds of machine.
  void check_limits() const;

  Catalog& catalog() { return catalog_; }
  Catalog finish() &&;

 private:
  /// Null if the row was skipped.
  std::shared_ptr<const Machine> machine_of(const CsvRow& row, Listing& listing);
  void keep_cheapest(const Offer& offer);

  Catalog catalog_;
  Machines machines_;
  std::map<std::string, GpuName> gpu_names_;
  /// Into the offers.
  std::unordered_map<std::string, std::size_t> places_;
  std::set<std::string> warned_;
  /// By provider.
  std::map<std::string, int> dear_spot_rows_;
};

// Each says whether the table is in its format, and if so reads it. `provider` is for rows that name none.
bool read_skypilot(const CsvTable& table, const std::string& provider, CatalogBuilder& builder);
bool read_gpuhunt(const CsvTable& table, const std::string& provider, CatalogBuilder& builder);
bool read_quotes(CsvTable& table, const std::string& provider, const ExchangeRates& rates, CatalogBuilder& builder);

/// Titles may stand above a header, but no more than this many rows.
inline constexpr std::size_t kMaxTitleRows = 30;

}  // namespace caravan::offers
