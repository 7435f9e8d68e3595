#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "runtime/comm/transport.h"

namespace caravan::comm {

/// Collectives of different communicators may be under way at once, each on a thread of its own.
using CommunicatorId = Id<struct CommunicatorTag>;
inline constexpr int kCommunicators = 16;
inline constexpr int kTagsPerCommunicator = 4;
/// Tags from this one up are free for point-to-point messages.
inline constexpr Tag kFirstFreeTag{kCommunicators * kTagsPerCommunicator};

/// A range of elements.
struct Shard {
  std::size_t first = 0;
  std::size_t count = 0;
};

/// Collectives among some ranks. They block, and ranks that share groups of a communicator call them in one order.
/// Sums are taken in a fixed order, so a run repeats bit for bit.
class Group {
 public:
  /// `members` includes this rank, and is the same list on each of them.
  Group(Transport& transport, std::vector<Rank> members, CommunicatorId communicator = {});
  static Group world(Transport& transport);

  int size() const { return static_cast<int>(members_.size()); }
  /// This rank's position.
  int index() const { return index_; }
  /// The member `steps` further round the ring; negative goes back.
  int around(int steps) const { return ((index_ + steps) % size() + size()) % size(); }
  Rank member(int index) const { return members_[index]; }
  const std::vector<Rank>& members() const { return members_; }
  Transport& transport() const { return *transport_; }

  // Single messages, for building collectives. Those of different hops may overtake each other.
  Request send(int to, std::span<const std::byte> data, int hop = 0) const;
  Request receive(int from, std::span<std::byte> data, int hop = 0) const;

  /// The part of a buffer of `count` elements that this rank owns in `reduce_scatter` and `all_gather`.
  Shard own_shard(std::size_t count) const { return shard(count, index_); }

  /// Leaves the sum over the group in this rank's shard, and partial sums elsewhere.
  void reduce_scatter(std::span<float> data) const;
  /// Fills every other member's shard with what that member holds.
  void all_gather(std::span<std::byte> data, std::size_t element_size) const;
  void all_gather(std::span<float> data) const { all_gather(std::as_writable_bytes(data), sizeof(float)); }

  /// Every member's value, in member order. For small values: it takes a logarithmic number of rounds.
  template <typename T>
  std::vector<T> all_gather_value(const T& value) const {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> values(members_.size(), value);
    all_gather_blocks(std::as_writable_bytes(std::span(values)));
    return values;
  }
  std::vector<std::string> all_gather_text(const std::string& text) const;
  /// Every member's values, end to end.
  template <typename T>
  std::vector<T> all_gather_lists(const std::vector<T>& own) const {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> all;
    for (const std::string& bytes :
         all_gather_text({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(T)})) {
      const std::size_t known = all.size();
      all.resize(known + bytes.size() / sizeof(T));
      bytes.copy(reinterpret_cast<char*>(all.data() + known), bytes.size());
    }
    return all;
  }
  void barrier() const { all_gather_value('\0'); }

 private:
  Shard shard(std::size_t count, int member) const;
  void exchange(int to, std::span<const std::byte> out, int from, std::span<std::byte> in) const;
  /// `blocks` has one equal block for each member, and starts with this rank's.
  void all_gather_blocks(std::span<std::byte> blocks) const;

  Transport* transport_;
  std::vector<Rank> members_;
  int index_;
  CommunicatorId communicator_;
};

}  // namespace caravan::comm
