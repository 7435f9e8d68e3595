#include "runtime/comm/exchange.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/math.h"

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

Relay::Relay(Group group, const alltoall::HopPlan& plan, std::size_t chunk)
    : group_(std::move(group)),
      send_recv_(send_recv_plan_of(plan, group_.index())),
      chunk_(chunk > 0 ? chunk : alltoall::chunk_size(plan.members())),
      sizes_(send_recv_.blocks.size()),
      flights_(send_recv_.hops.size() + 1) {}

std::size_t Relay::piece_size(const Flight& flight, int block) const {
  return std::min(chunk_, sizes_[block] - std::min(sizes_[block], flight.offset));
}

std::size_t Relay::message_size(const Flight& flight, const Message& message) const {
  std::size_t size = 0;
  for (const int block : message.blocks) size += piece_size(flight, block);
  return size;
}

std::byte* Relay::home(const Flight& flight, int block, const Parts& parts) const {
  const auto [source, destination] = send_recv_.blocks[block];
  if (destination != group_.index() || parts.withheld || parts.in[source].size() != sizes_[block]) return nullptr;
  return parts.in[source].data() + std::min(flight.offset, sizes_[block]);
}

void Relay::begin(Flight& flight, std::size_t offset, const Parts& parts) {
  flight.offset = offset;
  flight.used = 0;
  flight.pieces.assign(sizes_.size(), nullptr);
  std::size_t room = 0;
  for (int block = 0; block < std::ssize(sizes_); ++block) {
    const auto [source, destination] = send_recv_.blocks[block];
    if (source == group_.index())
      flight.pieces[block] = parts.out[destination].data() + std::min(offset, sizes_[block]);
    room += piece_size(flight, block) * ((source != group_.index()) + (destination != group_.index()));
  }
  if (flight.room < room) {
    flight.buffer = std::make_unique_for_overwrite<std::byte[]>(room);
    flight.room = room;
  }

  for (int hop = 0; hop < std::ssize(send_recv_.hops); ++hop) {
    for (const Message& message : send_recv_.hops[hop].receives) {
      const std::size_t size = message_size(flight, message);
      if (size == 0) continue;
      std::byte* next = message.blocks.size() == 1 ? home(flight, message.blocks.front(), parts) : nullptr;
      if (next == nullptr) next = flight.buffer.get() + std::exchange(flight.used, flight.used + size);
      flight.receives[hop].push_back(group_.receive(message.peer, {next, size}, hop));
      bool passed_on = false;
      for (const int block : message.blocks) {
        flight.pieces[block] = std::exchange(next, next + piece_size(flight, block));
        passed_on = passed_on || send_recv_.blocks[block].destination != group_.index();
      }
      flight.passed_on[hop].push_back(passed_on);
    }
  }
}

void Relay::send(Flight& flight, int hop) {
  for (std::size_t i = 0; hop > 0 && i < flight.receives[hop - 1].size(); ++i) {
    if (flight.passed_on[hop - 1][i]) intact_ = flight.receives[hop - 1][i].wait_unless_empty() && intact_;
  }
  for (const Message& message : send_recv_.hops[hop].sends) {
    const std::size_t size = message_size(flight, message);
    if (size == 0) continue;
    const std::byte* start = flight.pieces[message.blocks.front()];
    const std::byte* end = start;
    const bool adjacent = std::ranges::all_of(message.blocks, [&](int block) {
      return flight.pieces[block] == std::exchange(end, end + piece_size(flight, block));
    });
    if (intact_ && !adjacent) {
      start = flight.buffer.get() + flight.used;
      for (const int block : message.blocks) {
        std::copy_n(flight.pieces[block], piece_size(flight, block), flight.buffer.get() + flight.used);
        flight.used += piece_size(flight, block);
      }
    }
    flight.sends.push_back(group_.send(message.peer, {start, intact_ ? size : 0}, hop));
  }
}

void Relay::finish(Flight& flight, const Parts& parts) {
  for (std::size_t hop = 0; hop < flight.receives.size(); ++hop) {
    for (const Request& request : flight.receives[hop]) intact_ = request.wait_unless_empty() && intact_;
    flight.receives[hop].clear();
    flight.passed_on[hop].clear();
  }
  for (int block = 0; intact_ && block < std::ssize(sizes_); ++block) {
    std::byte* const place = home(flight, block, parts);
    if (place != nullptr && place != flight.pieces[block]) {
      std::copy_n(flight.pieces[block], piece_size(flight, block), place);
    }
  }
  for (const Request& request : flight.sends) request.wait();
  flight.sends.clear();
}

bool Relay::run(const Parts& parts) {
  intact_ = !parts.withheld;
  // Empty messages are skipped at both ends, so members need not agree on the number of chunks.
  const auto chunks = static_cast<std::int64_t>(ceil_div(std::ranges::max(sizes_), chunk_));
  const auto hops = static_cast<int>(send_recv_.hops.size());
  try {
    for (std::int64_t step = 0; step < chunks + hops; ++step) {
      for (int hop = 0; hop <= hops; ++hop) {
        const std::int64_t chunk = step - hop;
        if (chunk < 0 || chunk >= chunks) continue;
        Flight& flight = flights_[chunk % flights_.size()];
        if (hop == 0) begin(flight, chunk * chunk_, parts);
        if (hop < hops) send(flight, hop);
        if (hop == hops) finish(flight, parts);
      }
    }
  } catch (...) {
    // The requests go now, while the caller's buffers still exist.
    for (Flight& flight : flights_) {
      flight.sends.clear();
      for (auto& receives : flight.receives) receives.clear();
      flight.passed_on = {};
    }
    throw;
  }
  return intact_;
}

bool Relay::learn_sizes(const Parts& parts) {
  std::vector<std::size_t> sent(parts.out.size());
  std::vector<std::size_t> announced(sent.size());
  std::ranges::transform(parts.out, sent.begin(), [](auto block) { return block.size(); });
  Parts sizes = Parts::of_equal_blocks(sent.data(), announced.data(), group_.size(), sizeof(std::size_t));
  sizes.withheld = parts.withheld;
  std::ranges::fill(sizes_, sizeof(std::size_t));
  if (!run(sizes)) return false;
  for (std::size_t block = 0; block < sizes_.size(); ++block) {
    std::memcpy(&sizes_[block], flights_.front().pieces[block], sizeof(std::size_t));
  }
  return true;
}

bool Relay::exchange(const Parts& parts) {
  if (parts.equal) std::ranges::fill(sizes_, parts.out.front().size());
  if (!(parts.equal || learn_sizes(parts)) || !run(parts)) return false;
  for (std::size_t block = 0; block < sizes_.size(); ++block) {
    const auto [source, destination] = send_recv_.blocks[block];
    if (destination != group_.index() || parts.in[source].size() == sizes_[block]) continue;
    throw RunError("the counts of an all-to-all differ: expected {} bytes from rank {}, but {} were sent",
                   parts.in[source].size(), group_.member(source).value(), sizes_[block]);
  }
  return true;
}

}  // namespace caravan::comm
