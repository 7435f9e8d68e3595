#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "base/ids.h"
#include "base/units.h"

namespace caravan::comm {

/// Messages between two ranks that share a tag arrive in the order in which they were sent.
using Tag = Id<struct TagTag>;

/// A message under way, as its transport sees it.
struct Transfer {
  bool sending = false;
  Rank peer;
  Tag tag;
  std::byte* data = nullptr;
  std::size_t size = 0;
  /// Set before `done` if the message failed.
  std::string error;
  std::atomic<bool> done = false;
};

class Transport;

/// A message under way, as its owner sees it. The buffer must outlive it.
class Request {
 public:
  Request(Transport& transport, std::shared_ptr<Transfer> transfer)
      : transport_(&transport), transfer_(std::move(transfer)) {}
  Request(Request&&) noexcept = default;
  Request& operator=(Request&&) = delete;
  /// Dropping an unfinished request, as an exception does, makes the transport leave its buffer alone.
  ~Request();

  bool done() const { return transfer_->done; }
  /// Throws if the message failed or the deadline passed.
  void wait() const;

 private:
  Transport* transport_;
  std::shared_ptr<Transfer> transfer_;
};

/// Point-to-point messages between the ranks of a job. They make progress while the caller computes.
class Transport {
 public:
  explicit Transport(Seconds timeout) : timeout_(timeout) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual Rank rank() const = 0;
  virtual int size() const = 0;

  Request send(Rank to, Tag tag, std::span<const std::byte> data);
  /// The message must fill `data` exactly.
  Request receive(Rank from, Tag tag, std::span<std::byte> data);

 protected:
  Seconds timeout() const { return timeout_; }

  virtual void start(const std::shared_ptr<Transfer>& transfer) = 0;
  /// Returns when the transfer is done, or the time is up.
  virtual void await(const Transfer& transfer, Seconds timeout) = 0;
  /// After this the transport no longer touches the transfer's buffer, and may be of no further use.
  virtual void abandon(const Transfer& transfer) = 0;

 private:
  friend class Request;
  Request post(bool sending, Rank peer, Tag tag, std::span<std::byte> data);

  Seconds timeout_;
};

}  // namespace caravan::comm
