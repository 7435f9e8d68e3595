#pragma once

#include <vector>

#include "alltoall/seat.h"
#include "runtime/comm/group.h"

namespace caravan::comm {

/// `alltoall::discover_topology` over a group.
alltoall::Seats find_seats(const Group& group, const cluster::Cluster* cluster = nullptr);

/// Those of some ranks, out of those of the whole job. With none for the job, all share a node.
alltoall::Seats seats_of(const alltoall::Seats& job, const std::vector<Rank>& members);

}  // namespace caravan::comm
