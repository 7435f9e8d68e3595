#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/cluster.h"

namespace caravan::offers {

enum class Market { OnDemand, Spot, Reserved };
constexpr auto names(Market /*tag*/) { return std::to_array<std::string_view>({"on-demand", "spot", "reserved"}); }

/// Rdma is RoCE, or a kind that the seller does not name.
enum class Fabric { InfiniBand, Rdma, Efa, Ethernet };
constexpr auto names(Fabric /*tag*/) {
  return std::to_array<std::string_view>({"infiniband", "rdma", "efa", "ethernet"});
}

/// A kind of node, with its network. Offers with the same hardware share one, so that it is planned for once.
struct Machine {
  /// The chip's preset, such as "h100-sxm".
  std::string chip;
  cluster::Cluster cluster;
  /// Nothing if the network is not stated.
  std::optional<Fabric> fabric;
  /// 1 where nodes cannot work together.
  int most_nodes = 1;
  /// What the catalog did not say, each as a phrase for users.
  std::vector<std::string> assumed;
};

/// What SkyPilot calls an offer. Each is empty if that is not known.
struct SkyPilotNames {
  std::string region;
  std::string instance;
  std::string accelerator;
};

/// The cheapest price of one instance type, in one region and one market.
struct Offer {
  /// A catalog's folder name, or what a sheet says.
  std::string provider;
  std::string instance;
  /// As the catalog spells it.
  std::string accelerator;
  std::string region;
  /// Of that price; may be empty.
  std::string zone;
  Market market = Market::OnDemand;
  /// In US dollars, for the whole node, and above zero.
  double price_per_hour = 0;
  std::shared_ptr<const Machine> machine;
  /// A reservation is paid for this long at least.
  std::optional<Seconds> commitment;
  /// How many a quote has.
  std::optional<int> nodes_available;
  SkyPilotNames skypilot;
};

struct Catalog {
  struct Skipped {
    int rows = 0;
    /// "aws/vms.csv, line 7: ..."
    std::string example;
  };
  struct Source {
    std::string path;
    int rows = 0;
    /// Since its prices were written.
    Seconds age;
    /// By reason.
    std::map<std::string, Skipped> skipped;
    /// The built-in prices, which nobody offers.
    bool examples = false;
  };

  std::vector<Offer> offers;
  std::vector<Source> sources;
  std::vector<std::string> warnings;
};

/// US dollars for one unit of a currency, by its code in capitals.
using ExchangeRates = std::map<std::string, double>;

/// Each path is a catalog, a sheet of quotes, or a folder with some. It is an error if they hold no offer.
Catalog read_offers(const std::vector<std::string>& paths, const ExchangeRates& rates = {});

/// A few dated prices, for users who have no catalog yet.
Catalog example_offers();

}  // namespace caravan::offers
