#include "runtime/comm/direct.h"

#include <algorithm>

#include "base/error.h"

namespace caravan::comm {
namespace {

/// Each rank starts with its neighbour, so that no member is everyone's first target. `window` peers are served at
/// once.
bool exchange(const Group& group, const Parts& parts, int window) {
  const auto own_out = parts.out[group.index()];
  const auto own_in = parts.in[group.index()];
  if (own_out.size() != own_in.size()) {
    throw RunError("the counts of an all-to-all differ: this rank expects {} bytes from itself, but sends {}",
                   own_in.size(), own_out.size());
  }
  std::vector<std::byte> discarded(parts.withheld ? own_in.size() : 0);
  bool delivered = !parts.withheld;
  std::vector<Request> requests;
  for (int first = 1; first < group.size(); first += window) {
    const int end = std::min(first + window, group.size());
    // Sends go first. Otherwise a peer that is already waiting fills the connection with its data, its leave for ours
    // to start queues behind that, and the two directions take turns.
    for (int step = first; step < end; ++step) {
      const auto block = parts.out[group.around(step)];
      if (!block.empty()) requests.push_back(group.send(group.around(step), parts.withheld ? block.first(0) : block));
    }
    for (int step = first; step < end; ++step) {
      const int from = group.around(-step);
      if (!parts.in[from].empty()) requests.push_back(group.receive(from, parts.withheld ? discarded : parts.in[from]));
    }
    for (const Request& request : requests) delivered = request.wait_unless_empty() && delivered;
    requests.clear();
  }
  if (delivered) std::ranges::copy(own_out, own_in.begin());
  return delivered;
}

}  // namespace

bool exchange_directly(const Group& group, const Parts& parts) {
  // What is withheld is received into one scratch block, which takes one message at a time.
  return exchange(group, parts, parts.withheld ? 1 : group.size());
}

bool exchange_pairwise(const Group& group, const Parts& parts) { return exchange(group, parts, 1); }

}  // namespace caravan::comm
