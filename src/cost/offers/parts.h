#pragma once

#include "cost/offers/collector.h"

namespace caravan::offers {

/// Google Cloud's rows, where a node is a host and some GPUs in one zone.
class Parts {
 public:
  /// Each row of GPUs is tried with each host. Google has a few dozen.
  static constexpr std::size_t kMostHostsInZone = 500;

  struct Part {
    CsvRow row;
    Listing listing;
    double vcpus = 0;
    InstanceType type;
    bool used = false;
  };

  void add_gpus(Part part) { gpus_.push_back(std::move(part)); }
  void add_host(Part part);
  void join(Collector& collector);

 private:
  std::vector<Part*> hosts_for(const Part& gpus);
  void warn_of_low_prices(Collector& collector) const;

  std::vector<Part> gpus_;
  std::map<std::string, std::vector<Part>> hosts_;
};

}  // namespace caravan::offers
