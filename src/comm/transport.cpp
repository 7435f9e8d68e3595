#include "comm/transport.h"

#include "base/error.h"

namespace caravan::comm {

Request::~Request() {
  if (transfer_ && !done()) transport_->abandon(*transfer_);
}

void Request::wait() const {
  if (!done()) transport_->await(*transfer_, transport_->timeout_);
  if (!done()) {
    throw RunError("no answer within {} from rank {}, or a rank that it waits for", to_string(transport_->timeout_),
                   transfer_->peer.value());
  }
  const char* const direction = transfer_->sending ? "sending to" : "receiving from";
  if (!transfer_->error.empty()) throw RunError("{} rank {}: {}", direction, transfer_->peer.value(), transfer_->error);
}

Request Transport::send(Rank to, Tag tag, std::span<const std::byte> data) {
  // A transport only reads the buffer of a send.
  return post(true, to, tag, {const_cast<std::byte*>(data.data()), data.size()});
}

Request Transport::receive(Rank from, Tag tag, std::span<std::byte> data) { return post(false, from, tag, data); }

Request Transport::post(bool sending, Rank peer, Tag tag, std::span<std::byte> data) {
  auto transfer = std::make_shared<Transfer>();
  transfer->sending = sending;
  transfer->peer = peer;
  transfer->tag = tag;
  transfer->data = data.data();
  transfer->size = data.size();
  start(transfer);
  return {*this, std::move(transfer)};
}

}  // namespace caravan::comm
