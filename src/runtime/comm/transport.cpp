#include "runtime/comm/transport.h"

#include "base/error.h"

namespace caravan::comm {
namespace {

template <typename Byte>
std::vector<std::span<Byte>> cut(Byte* next, std::span<const std::int64_t> rows, std::size_t row_bytes) {
  std::vector<std::span<Byte>> blocks;
  blocks.reserve(rows.size());
  for (const std::int64_t count : rows) next += blocks.emplace_back(next, count * row_bytes).size();
  return blocks;
}

}  // namespace

Parts Parts::of_rows(const void* input, std::span<const std::int64_t> sent, void* output,
                     std::span<const std::int64_t> received, std::size_t row_bytes) {
  return {.out = cut(static_cast<const std::byte*>(input), sent, row_bytes),
          .in = cut(static_cast<std::byte*>(output), received, row_bytes),
          .row_bytes = row_bytes};
}

Parts Parts::of_equal_blocks(const void* input, void* output, int members, std::size_t block_bytes) {
  const std::vector<std::int64_t> ones(members, 1);
  Parts parts = of_rows(input, ones, output, ones, block_bytes);
  parts.equal = true;
  return parts;
}

Request::~Request() {
  if (transfer_ && !done()) transport_->abandon(*transfer_);
}

void Request::leave_running() const { transport_->look_after(transfer_); }

void Request::refuse_size() const {
  throw RunError("receiving from rank {}: expected {} bytes, but {} were sent", transfer_->peer.value(),
                 transfer_->size, transfer_->moved);
}

bool Request::wait_unless_empty() const {
  if (!done()) transport_->await(*transfer_);
  if (!done()) {
    throw RunError("no answer within {} from rank {}, or a rank that it waits for", to_string(transport_->timeout_),
                   transfer_->peer.value());
  }
  const char* const direction = transfer_->sending ? "sending to" : "receiving from";
  if (!transfer_->error.empty()) throw RunError("{} rank {}: {}", direction, transfer_->peer.value(), transfer_->error);
  if (transfer_->moved != transfer_->size && transfer_->moved != 0) refuse_size();
  return transfer_->moved == transfer_->size;
}

void Request::wait() const {
  if (!wait_unless_empty()) refuse_size();
}

Request Transport::send(Rank to, Tag tag, std::span<const std::byte> data) {
  // A transport only reads the buffer of a send.
  return {*this, start({true, to, tag, const_cast<std::byte*>(data.data()), data.size()})};
}

Request Transport::receive(Rank from, Tag tag, std::span<std::byte> data) {
  return {*this, start({false, from, tag, data.data(), data.size()})};
}

}  // namespace caravan::comm
