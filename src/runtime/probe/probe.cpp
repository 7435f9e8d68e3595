#include "runtime/probe/probe.h"

#include <algorithm>
#include <filesystem>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/math.h"
#include "base/text.h"
#include "cluster/cluster_file.h"

namespace caravan::probe {
namespace {

namespace fs = std::filesystem;

/// Empty if the user has no place for a cache.
fs::path cache_file(const Hosts& hosts, int threads) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return {};
  std::error_code ignored;
  const auto built = fs::last_write_time("/proc/self/exe", ignored).time_since_epoch().count();
  const std::string key = fmt::format("{} {} {} {} {} {}", join(hosts.names()), threads, cpu_name(), share_of_cores(1),
                                      to_string(machine_memory()), built);
  return folder / fmt::format("probe-{:016x}.toml", mix(0, key));
}

/// Empty if there is none that is recent and sound.
std::string cached_text(const fs::path& file) {
  try {
    if (fs::file_time_type::clock::now() - fs::last_write_time(file) > std::chrono::weeks(1)) return "";
    return to_toml(cluster::load_cluster(file));
  } catch (const std::runtime_error&) {
    return "";
  }
}

/// A cache that cannot be written only costs the next run a few seconds.
bool try_to_cache(const fs::path& file, const std::string& text) {
  try {
    fs::create_directories(file.parent_path());
    write_text(file, text);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

Hosts::Hosts(const comm::Group& world)
    : names_(world.collect_text(host_name())),
      ranks_here_(static_cast<int>(std::ranges::count(world.collect_text(machine_id()), machine_id()))) {}

int Hosts::ranks_per_node() const {
  const auto each = static_cast<std::size_t>(std::ranges::count(names_, names_.front()));
  for (std::size_t rank = 1; rank < names_.size(); ++rank) {
    if ((names_[rank] != names_[rank - 1]) != (rank % each == 0)) return 1;
  }
  return names_.size() % each == 0 ? static_cast<int>(each) : 1;
}

Probed probe(comm::Transport& transport, int threads, bool refresh) {
  const comm::Group world = comm::Group::world(transport);
  const Hosts hosts(world);
  const bool leads = world.index() == 0;
  const fs::path file = cache_file(hosts, threads);
  std::string text = world.collect_text(leads && !refresh ? cached_text(file) : "").front();
  const bool from_cache = !text.empty();
  if (!from_cache) {
    const cluster::Cluster measured{.name = host_name(),
                                    .accelerator = measure_cpu(world, hosts, threads),
                                    .gpus_per_node = hosts.ranks_per_node(),
                                    .gpus = world.size(),
                                    .links = measure_links(transport, hosts.ranks_per_node())};
    text = world.collect_text(leads ? to_toml(measured) : "").front();
    if (leads) try_to_cache(file, text);
  }
  // Reading one text on every rank makes sure that they all choose the same plan.
  return {cluster::parse_cluster(text, "the probe's result"), from_cache};
}

void remember(comm::Transport& transport, int threads, const cluster::Cluster& cluster) {
  const Hosts hosts(comm::Group::world(transport));
  if (transport.rank() == Rank(0)) try_to_cache(cache_file(hosts, threads), to_toml(cluster));
}

}  // namespace caravan::probe
