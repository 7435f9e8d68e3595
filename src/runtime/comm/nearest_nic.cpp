#include "runtime/comm/seating.h"

#ifdef CARAVAN_WITH_HWLOC

#include <hwloc.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

namespace caravan::comm {
namespace {

/// InfiniBand and the like if the machine has any, since its Ethernet ports are then for management.
std::vector<hwloc_obj_t> fastest_nics(hwloc_topology_t topology) {
  std::vector<hwloc_obj_t> nics;
  for (const auto kind : {HWLOC_OBJ_OSDEV_OPENFABRICS, HWLOC_OBJ_OSDEV_NETWORK}) {
    for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_osdev(topology, device)) != nullptr;) {
      if (device->attr->osdev.type == kind) nics.push_back(device);
    }
    if (!nics.empty()) break;
  }
  // Slingshot's ports are network devices too, named hsn0, hsn1 and so on.
  const auto is_slingshot = [](hwloc_obj_t nic) { return std::string_view(nic->name).starts_with("hsn"); };
  if (std::ranges::any_of(nics, is_slingshot)) std::erase_if(nics, std::not_fn(is_slingshot));
  return nics;
}

std::string look_for_nic() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return "";
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> bound(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  // Probing GPUs and displays is slow, and tells nothing about NICs.
  for (const char* const component : {"gl", "opencl", "cuda", "nvml", "rsmi", "levelzero"}) {
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  if (hwloc_topology_load(topology) != 0 || hwloc_get_cpubind(topology, bound.get(), HWLOC_CPUBIND_PROCESS) != 0) {
    return "";
  }
  // The NIC whose own cores are the smallest set that holds all of this process's.
  std::string nearest;
  int fewest = 0;
  for (hwloc_obj_t nic : fastest_nics(topology)) {
    const hwloc_const_cpuset_t cores = hwloc_get_non_io_ancestor_obj(topology, nic)->cpuset;
    if (hwloc_bitmap_isincluded(bound.get(), cores) == 0) continue;
    if (!nearest.empty() && hwloc_bitmap_weight(cores) >= fewest) continue;
    nearest = nic->name;
    fewest = hwloc_bitmap_weight(cores);
  }
  return nearest;
}

}  // namespace

std::string nearest_nic() {
  static const std::string kName = look_for_nic();
  return kName;
}

}  // namespace caravan::comm

#else

std::string caravan::comm::nearest_nic() { return ""; }

#endif
