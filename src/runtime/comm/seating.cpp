#include "runtime/comm/seating.h"

#include <algorithm>
#include <cstdlib>
#include <map>

namespace caravan::comm {
namespace {

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Slurm's address is the switches from the top down and then the node, joined by dots. A node's name may have dots
/// too, so the pattern, such as "switch.switch.node", tells where it starts.
std::string leaf_switch() {
  const std::string address = variable("SLURM_TOPOLOGY_ADDR");
  const std::string pattern = variable("SLURM_TOPOLOGY_ADDR_PATTERN");
  auto switches = std::ranges::count(pattern.empty() ? address : pattern, '.');
  for (std::size_t end = 0; end < address.size(); ++end) {
    if (address[end] == '.' && --switches == 0) return address.substr(0, end);
  }
  return "";
}

/// Every member's label, numbered in the order of first use.
std::vector<int> number(const std::vector<std::string>& labels) {
  std::map<std::string, int> known;
  std::vector<int> numbers;
  numbers.reserve(labels.size());
  for (const std::string& label : labels) {
    numbers.push_back(known.emplace(label, static_cast<int>(known.size())).first->second);
  }
  return numbers;
}

}  // namespace

alltoall::Seats find_seats(const Group& group, const cluster::Cluster* cluster) {
  const auto agreed = [&](const char* name, const std::string& found) {
    const std::string given = variable(name);
    return number(group.collect_text(given.empty() ? found : "given " + given));
  };
  const int member = group.index();
  std::vector<int> nodes = agreed("CARAVAN_NODE", group.transport().host());
  if (cluster != nullptr && std::ranges::max(nodes) == 0) {
    nodes = agreed("CARAVAN_NODE", std::to_string(group.member(member).value() / cluster->gpus_per_node));
  }

  std::string leaf = leaf_switch();
  std::string nic;
  if (cluster != nullptr) {
    const auto place = static_cast<int>(std::count(nodes.begin(), nodes.begin() + member, nodes[member]));
    const alltoall::Seat seat = alltoall::seat_in(*cluster, nodes[member], place);
    // A scheduler that names the real switch knows more than a file, which must assume that nodes are consecutive.
    if (leaf.empty()) leaf = std::to_string(seat.group);
    if (cluster->nics_per_node > 0) nic = std::to_string(seat.rail);
  }
  if (nic.empty() && std::ranges::max(nodes) > 0 && variable("CARAVAN_NIC").empty()) nic = nearest_nic();

  const std::vector<int> groups = agreed("CARAVAN_SWITCH", leaf);
  const std::vector<int> rails = agreed("CARAVAN_NIC", nic);
  alltoall::Seats seats(group.size());
  for (int i = 0; i < group.size(); ++i) seats[i] = {nodes[i], groups[i], rails[i]};
  return seats;
}

alltoall::Seats seats_of(const alltoall::Seats& job, const std::vector<Rank>& members) {
  alltoall::Seats seats;
  seats.reserve(members.size());
  for (const Rank rank : members) seats.push_back(job.empty() ? alltoall::Seat{} : job[rank.index()]);
  return seats;
}

}  // namespace caravan::comm
