#include "runtime/comm/group.h"

#include <algorithm>

#include "base/math.h"

namespace caravan::comm {
namespace {

/// A reduction moves this many values at a time, so that they are still in the cache when they are added.
constexpr std::size_t kSliceValues = std::size_t{1} << 19U;

std::span<float> slice(std::span<float> data, Shard shard, std::size_t offset = 0, std::size_t most = SIZE_MAX) {
  offset = std::min(offset, shard.count);
  return data.subspan(shard.first + offset, std::min(most, shard.count - offset));
}

}  // namespace

Group::Group(Transport& transport, std::vector<Rank> members, CommunicatorId communicator)
    : transport_(&transport),
      members_(std::move(members)),
      index_(static_cast<int>(std::ranges::find(members_, transport.rank()) - members_.begin())),
      communicator_(communicator) {}

Group Group::world(Transport& transport) {
  std::vector<Rank> members(transport.size());
  for (int i = 0; i < transport.size(); ++i) members[i] = Rank(i);
  return {transport, std::move(members)};
}

Shard Group::shard(std::size_t count, int member) const {
  const std::size_t each = ceil_div(count, members_.size());
  const std::size_t first = std::min(count, each * member);
  return {first, std::min(each, count - first)};
}

Request Group::send(int to, std::span<const std::byte> data, int hop) const {
  return transport_->send(members_[to], Tag(communicator_.value() * kTagsPerCommunicator + hop), data);
}

Request Group::receive(int from, std::span<std::byte> data, int hop) const {
  return transport_->receive(members_[from], Tag(communicator_.value() * kTagsPerCommunicator + hop), data);
}

void Group::exchange(int to, std::span<const std::byte> out, int from, std::span<std::byte> in) const {
  const Request sending = send(to, out);  // first, for the reason that `exchange_directly` gives
  const Request receiving = receive(from, in);
  receiving.wait();
  sending.wait();
}

void Group::reduce_scatter(std::span<float> data) const {
  if (size() == 1) return;
  const std::size_t longest = shard(data.size(), 0).count;
  thread_local std::vector<float> incoming(kSliceValues);
  for (std::size_t offset = 0; offset < longest; offset += kSliceValues) {
    for (int step = 1; step < size(); ++step) {
      const auto out = slice(data, shard(data.size(), around(-step)), offset, kSliceValues);
      const auto sum = slice(data, shard(data.size(), around(-step - 1)), offset, kSliceValues);
      const auto in = std::span(incoming).first(sum.size());
      exchange(around(1), std::as_bytes(out), around(-1), std::as_writable_bytes(in));
      std::transform(sum.begin(), sum.end(), in.begin(), sum.begin(), std::plus<>());
    }
  }
}

void Group::all_gather(std::span<std::byte> data, std::size_t element_size) const {
  const auto bytes_of = [&](int member) {
    const auto [first, count] = shard(data.size() / element_size, member);
    return data.subspan(first * element_size, count * element_size);
  };
  for (int step = 0; step < size() - 1 && !data.empty(); ++step) {
    exchange(around(1), bytes_of(around(-step)), around(-1), bytes_of(around(-step - 1)));
  }
}

void Group::all_gather_blocks(std::span<std::byte> blocks) const {
  // Bruck's algorithm: block i comes to hold member index + i, and the known part doubles each round.
  const std::size_t block = blocks.size() / members_.size();
  for (int known = 1; known < size(); known *= 2) {
    const std::size_t bytes = std::min(known, size() - known) * block;
    exchange(around(-known), blocks.first(bytes), around(known), blocks.subspan(known * block, bytes));
  }
  std::rotate(blocks.begin(), blocks.end() - static_cast<std::ptrdiff_t>(index_ * block), blocks.end());
}

std::vector<std::string> Group::all_gather_text(const std::string& text) const {
  const std::vector<std::size_t> lengths = all_gather_value(text.size());
  const std::size_t longest = *std::ranges::max_element(lengths);
  std::string padded = text;
  padded.resize(longest * members_.size());
  all_gather_blocks(std::as_writable_bytes(std::span(padded)));
  std::vector<std::string> texts(members_.size());
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i] = padded.substr(i * longest, lengths[i]);
  return texts;
}

}  // namespace caravan::comm
