#pragma once

#include <optional>
#include <string>

#include "alltoall/seat.h"
#include "runtime/comm/group.h"

namespace caravan::comm {

/// Every member's seat, the same on all of them. Each of these sources overrides the ones before it:
///
/// 1. What is discovered: the host's name, Slurm's leaf switch, and the NIC nearest the rank's cores.
/// 2. `cluster`, if it is given, for switches and NICs. If all ranks share one host, it also cuts them into nodes.
/// 3. The rank's variables CARAVAN_NODE, CARAVAN_SWITCH and CARAVAN_NIC, which hold any label.
alltoall::Seats find_seats(const Group& group, const cluster::Cluster* cluster = nullptr);

/// Those of some ranks, out of those of the whole job. With none for the job, all share a node.
alltoall::Seats seats_of(const alltoall::Seats& job, const std::vector<Rank>& members);

/// The name of the fastest kind of NIC that lies nearest this process's cores; empty if hwloc cannot tell.
std::string nearest_nic();

}  // namespace caravan::comm
