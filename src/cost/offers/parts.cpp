#include "cost/offers/parts.h"

#include <algorithm>

namespace caravan::offers {
namespace {

using Part = Parts::Part;

std::string zone_of(const Part& part) { return part.listing.offer.region + '\n' + part.listing.offer.zone; }
double on_demand(const Part& part) { return part.listing.prices.front().dollars; }

Listing joined(const Part& gpus, Part& host, Collector& collector) {
  host.used = true;
  Listing node = gpus.listing;
  node.offer.instance = host.listing.offer.instance;
  // Such a host takes GPUs of several kinds and counts, so its name alone would stand for several offers.
  if (host.type.gpu.empty()) node.offer.instance += fmt::format("+{:g}x{}", node.gpus, node.offer.accelerator);
  node.host_memory = host.listing.host_memory;
  for (std::size_t i = 0; i < node.prices.size(); ++i) {
    double& price = node.prices[i].dollars;
    const double more = host.listing.prices[i].dollars;
    if (more == 0 && host.type.priced_with_gpus) {
      collector.warn(fmt::format("{}: {} is listed at 0, since its GPUs' price is that of the whole machine",
                                 printable(node.offer.provider), printable(node.offer.instance)));
    } else {
      price = price > 0 && more > 0 ? price + more : std::min(price, more);
    }
  }
  return node;
}

}  // namespace

void Parts::add_host(Part part) {
  std::vector<Part>& hosts = hosts_[zone_of(part)];
  if (hosts.size() == kMostHostsInZone)
    throw InputError("its zone has more than {} hosts, the limit", kMostHostsInZone);
  hosts.push_back(std::move(part));
}

void Parts::join(Collector& collector) {
  warn_of_low_prices(collector);
  for (const Part& gpus : gpus_) {
    const std::vector<Part*> hosts = hosts_for(gpus);
    for (Part* host : hosts) collector.add(gpus.row, joined(gpus, *host, collector));
    collector.check_limits();
    if (!hosts.empty()) continue;
    const std::string name = quote(gpus.listing.offer.accelerator);
    const bool known = !parse_gpu_name(gpus.listing.offer.accelerator).model.empty();
    collector.skip(gpus.row, known ? "GPUs without a priced host in their zone" : "unknown GPU " + name, name);
  }
  for (const auto& [zone, hosts] : hosts_) {
    for (const Part& host : hosts) {
      if (!host.used) collector.skip(host.row, "a host that no GPUs go with", quote(host.listing.offer.instance));
    }
  }
}

std::vector<Part*> Parts::hosts_for(const Part& gpus) {
  const std::string name = to_lower(gpus.listing.offer.accelerator);
  const double vcpus =
      instance_facts()["attached"]["vcpus"][name][fmt::format("{:g}", gpus.listing.gpus)].number(1, 1e3, 0);
  std::vector<Part*> hosts;
  for (Part& host : hosts_[zone_of(gpus)]) {
    if (host.type.gpus == gpus.listing.gpus && to_lower(host.type.gpu) == name) hosts.push_back(&host);
    const bool large_enough = vcpus > 0 && host.vcpus >= vcpus && host.listing.host_memory >= 4 * vcpus * kGiB;
    if (!large_enough || !host.type.gpu.empty() || on_demand(host) <= 0) continue;
    if (hosts.empty() || on_demand(host) < on_demand(*hosts.front())) hosts = {&host};
  }
  return hosts;
}

/// Prices that were put together from a provider's billing items are at times wrong.
void Parts::warn_of_low_prices(Collector& collector) const {
  std::map<std::tuple<std::string, double, std::vector<Bytes>>, std::pair<const Part*, const Part*>> ranges;
  for (const Part& part : gpus_) {
    const std::string model = parse_gpu_name(part.listing.offer.accelerator).model;
    if (model.empty() || on_demand(part) <= 0) continue;
    auto& [low, high] = ranges[{model, part.listing.gpus, part.listing.gpu_memories}];
    if (low == nullptr || on_demand(part) < on_demand(*low)) low = &part;
    if (high == nullptr || on_demand(part) > on_demand(*high)) high = &part;
  }
  for (const auto& [kind, range] : ranges) {
    const auto [low, high] = range;
    if (low->listing.gpus != 8 || on_demand(*low) > on_demand(*high) / 2) continue;
    const auto priced = [](const Part& part) {
      return fmt::format("{} at ${:.2f} in {}", printable(part.listing.offer.accelerator), on_demand(part),
                         printable(part.listing.offer.region));
    };
    collector.warn(fmt::format("{}: 8 x {} is under half of {}; check it with the provider",
                               printable(low->listing.offer.provider), priced(*low), priced(*high)));
  }
}

}  // namespace caravan::offers
