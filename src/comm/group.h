#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "comm/transport.h"

namespace caravan::comm {

/// Tags from this one up are free for point-to-point messages.
inline constexpr Tag kFirstFreeTag{1};

/// A range of elements.
struct Shard {
  std::size_t first = 0;
  std::size_t count = 0;
};

/// Collectives among some ranks. They block, and ranks that share several groups must call them in one order.
/// Sums are taken in a fixed order, so a run repeats bit for bit.
class Group {
 public:
  /// `members` includes this rank, and is the same list on each of them.
  Group(Transport& transport, std::vector<Rank> members);
  static Group world(Transport& transport);

  int size() const { return static_cast<int>(members_.size()); }
  /// This rank's position.
  int index() const { return index_; }

  /// The part of a buffer of `count` elements that this rank owns in `reduce_scatter` and `all_gather`.
  Shard own_shard(std::size_t count) const { return shard(count, index_); }

  /// Leaves the sum over the group in this rank's shard, and partial sums elsewhere.
  void reduce_scatter(std::span<float> data) const;
  /// Fills every other member's shard with what that member holds.
  void all_gather(std::span<float> data) const;

  /// Sends `sent[i]` rows to member i and receives `received[i]` rows from it, each in member order. Any may be 0.
  void all_to_all(const void* input, std::span<const std::int64_t> sent, void* output,
                  std::span<const std::int64_t> received, std::size_t row_bytes) const;

  /// Every member's value, in member order. For small values: it takes a logarithmic number of rounds.
  template <typename T>
  std::vector<T> collect(const T& value) const {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> values(members_.size(), value);
    collect_blocks(std::as_writable_bytes(std::span(values)));
    return values;
  }
  std::vector<std::string> collect_text(const std::string& text) const;
  void barrier() const { collect('\0'); }

 private:
  Shard shard(std::size_t count, int member) const;
  /// The member `steps` further round the ring; negative goes back.
  int around(int steps) const { return ((index_ + steps) % size() + size()) % size(); }
  void exchange(int to, std::span<const std::byte> out, int from, std::span<std::byte> in) const;
  /// `blocks` has one equal block for each member, and starts with this rank's.
  void collect_blocks(std::span<std::byte> blocks) const;

  Transport* transport_;
  std::vector<Rank> members_;
  int index_;
};

}  // namespace caravan::comm
