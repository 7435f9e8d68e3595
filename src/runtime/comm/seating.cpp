#include "runtime/comm/seating.h"

#include "alltoall/discovery.h"

namespace caravan::comm {

alltoall::Seats find_seats(const Group& group, const cluster::Cluster* cluster) {
  const Transport& transport = group.transport();
  const alltoall::Process self{.member = group.index(),
                               .rank = transport.rank().value(),
                               .world_size = transport.size(),
                               .host = transport.host()};
  return alltoall::discover_topology(self, cluster, [&](const std::string& text) { return group.collect_text(text); });
}

alltoall::Seats seats_of(const alltoall::Seats& job, const std::vector<Rank>& members) {
  alltoall::Seats seats;
  seats.reserve(members.size());
  for (const Rank rank : members) seats.push_back(job.empty() ? alltoall::Seat{} : job[rank.index()]);
  return seats;
}

}  // namespace caravan::comm
