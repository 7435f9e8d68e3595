#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "cluster/accelerator.h"

namespace caravan::cluster {

inline constexpr int kMaxGpus = 1 << 20;

enum class LinkKind {
  /// Each GPU has its own port, and uses it only for peers at this level: NVSwitch, PCIe, shared memory.
  Direct,
  /// A cable to each peer, so that a group of a few uses only some of the bandwidth: AMD's Infinity Fabric.
  Mesh,
  /// Carries all traffic that leaves the level below, however far it goes: NICs and switch uplinks.
  Network
};
constexpr auto names(LinkKind /*tag*/) { return std::to_array<std::string_view>({"direct", "mesh", "network"}); }

/// One level of the interconnect.
struct Link {
  std::string name;
  LinkKind kind = LinkKind::Direct;
  /// It joins this many consecutive GPUs.
  int span = kMaxGpus;
  /// For each GPU, in one direction, while all of them send.
  Bandwidth bandwidth;
  /// The share of the bandwidth that large collectives reach.
  double efficiency = 1;
  /// Of one message.
  Seconds latency;
  /// What each further message adds, when one GPU sends many at once.
  Seconds gap;
  /// The share of a transfer's time for which the processor itself is busy with it, and that no overlap can hide.
  double busy = 0;
  /// The speed of a single message over that of a collective, which spreads over more channels.
  double point_to_point = 1;
  /// Of a network: GPU kernels can start RDMA themselves (IBGDA), as DeepEP and HybridEP need across nodes.
  bool gpu_initiated = false;
};

struct Cluster {
  std::string name;
  Accelerator accelerator;
  int gpus_per_node = 1;
  /// How many GPUs there are; 0 if the file sets no limit.
  int gpus = 0;
  /// From the innermost level out. The last spans every GPU; a single GPU needs none.
  std::vector<Link> links;
  /// 0 if it is not known.
  int nics_per_node = 0;
  /// The consecutive nodes that share a leaf switch; 0 to take the span of the first network level.
  int nodes_per_switch = 0;
  /// Of one node.
  Bytes host_memory = 512 * kGiB;
  Bandwidth host_memory_bandwidth{150e9};
  /// What the job can read from its storage, if that is known.
  std::optional<Bandwidth> storage_bandwidth;
  /// The share of a step that is lost to the slowest node, for each doubling of the nodes.
  double straggling = 0;

  /// How many GPUs NVLink joins; 0 without it. No PCIe is as fast.
  int nvlink_span() const {
    const bool has = accelerator.compute_capability > 0 && !links.empty() && links.front().kind == LinkKind::Direct &&
                     links.front().bandwidth >= Bandwidth(100e9);
    return has ? links.front().span : 0;
  }
  /// NVLink joins several nodes, as in an NVL72.
  bool has_nvlink_racks() const { return nvlink_span() > gpus_per_node; }

  bool backed() const { return accelerator.backed; }
};

}  // namespace caravan::cluster
