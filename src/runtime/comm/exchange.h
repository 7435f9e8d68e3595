#pragma once

#include <array>
#include <memory>
#include <vector>

#include "alltoall/hop_plan.h"
#include "runtime/comm/group.h"

namespace caravan::comm {

// All-to-alls of one hop, which need no buffers. Each returns false if a member withheld its blocks; that can be
// noticed only where no block is empty.

bool exchange_directly(const Group& group, const Parts& parts);
bool exchange_pairwise(const Group& group, const Parts& parts);

/// Runs a hop plan in which members pass on each other's blocks.
///
/// Long blocks travel in chunks, so that one chunk's first hop overlaps the last hop of the one before, and the
/// buffers stay small however long a block is. They are kept from call to call.
class Relay {
 public:
  /// `chunk` is the most of one block that travels at a time, the same on all members; 0 to suit the group's size.
  Relay(Group group, const alltoall::HopPlan& plan, std::size_t chunk = 0);

  /// Returns false if a member withheld its blocks. If a block is not of the size that its receiver expects, the
  /// exchange still ends on every member, and then that receiver throws.
  bool exchange(const Parts& parts);

 private:
  using Message = alltoall::SendRecvPlan::Message;

  /// One chunk on its way. There are as many as a chunk needs steps, and each is used again.
  struct Flight {
    std::size_t offset = 0;
    /// Not cleared, so that the room for messages which turn out to need no packing takes no memory.
    std::unique_ptr<std::byte[]> buffer;
    std::size_t room = 0;
    std::size_t used = 0;
    /// For each block, where its piece lies or will arrive.
    std::vector<const std::byte*> pieces;
    std::array<std::vector<Request>, alltoall::kMaxHops> receives;
    /// For each receive, whether a later hop needs some of it.
    std::array<std::vector<bool>, alltoall::kMaxHops> passed_on;
    std::vector<Request> sends;
  };

  /// Sets `sizes_`, by sending each block's size along that block's way.
  bool learn_sizes(const Parts& parts);
  /// Moves blocks whose sizes are in `sizes_`.
  bool run(const Parts& parts);
  void begin(Flight& flight, std::size_t offset, const Parts& parts);
  void send(Flight& flight, int hop);
  void finish(Flight& flight, const Parts& parts);

  std::size_t piece_size(const Flight& flight, int block) const;
  std::size_t message_size(const Flight& flight, const Message& message) const;
  /// Where the piece belongs in the output; null if it is passed on, or cannot be stored.
  std::byte* home(const Flight& flight, int block, const Parts& parts) const;

  Group group_;
  alltoall::SendRecvPlan send_recv_;
  std::size_t chunk_;
  std::vector<std::size_t> sizes_;
  std::vector<Flight> flights_;
  /// Once this is false, every message that this rank sends is empty. So the news follows the blocks to all members.
  bool intact_ = true;
};

}  // namespace caravan::comm
