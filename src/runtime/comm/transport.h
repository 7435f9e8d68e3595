#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/ids.h"
#include "base/stopwatch.h"
#include "base/units.h"

namespace caravan::comm {

/// Where one rank's blocks of an all-to-all lie: one to send and one to receive for each member. Any may be empty.
struct Parts {
  /// Blocks end to end, in member order: `sent[i]` rows for member i, and `received[i]` rows from it.
  static Parts of_rows(const void* input, std::span<const std::int64_t> sent, void* output,
                       std::span<const std::int64_t> received, std::size_t row_bytes);
  static Parts of_equal_blocks(const void* input, void* output, int members, std::size_t block_bytes);

  std::vector<std::span<const std::byte>> out;
  std::vector<std::span<std::byte>> in;
  /// Every block of every member has the same size, and all members know it.
  bool equal = false;
  /// If the blocks lie end to end, a size that divides them all and is the same on every member. Otherwise 0.
  std::size_t row_bytes = 0;
  /// This rank cannot let its blocks be read or written, so only their sizes count. The exchange then delivers
  /// nothing, and every member learns that.
  bool withheld = false;
};

/// Messages between two ranks that share a tag arrive in the order in which they were sent.
using Tag = Id<struct TagTag>;

struct Message {
  bool sending = false;
  Rank peer;
  Tag tag;
  std::byte* data = nullptr;
  std::size_t size = 0;
};

/// A message under way, as its transport sees it.
struct Transfer : Message {
  explicit Transfer(const Message& message) : Message(message), moved(message.size) {}

  // Both are set before `done`.
  std::size_t moved;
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
  /// For a message that nobody will wait for soon: it keeps moving while the caller computes.
  void leave_running() const;
  /// Throws if the message failed, did not fill its buffer, or the deadline passed.
  void wait() const;
  /// The same, but returns false if an empty message came instead.
  bool wait_unless_empty() const;

 private:
  [[noreturn]] void refuse_size() const;

  Transport* transport_;
  std::shared_ptr<Transfer> transfer_;
};

/// A communication library's own all-to-all, for blocks that lie end to end.
using Vendor = std::function<void(const Parts&)>;

/// Point-to-point messages between the ranks of a job.
class Transport {
 public:
  /// No wait lasts longer than `timeout`, which may be infinite.
  explicit Transport(Seconds timeout) : timeout_(timeout) {}
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual Rank rank() const = 0;
  virtual int size() const = 0;
  /// Ranks on one machine have the same.
  virtual std::string host() const = 0;
  /// The library's clock, so that a simulator's time counts where there is one.
  virtual Seconds now() const { return age_.elapsed(); }
  /// Empty if there is none. All of `members` call it together.
  virtual Vendor vendor(const std::vector<Rank>& /*members*/) { return nullptr; }

  Request send(Rank to, Tag tag, std::span<const std::byte> data);
  Request receive(Rank from, Tag tag, std::span<std::byte> data);

 protected:
  Seconds timeout() const { return timeout_; }

  virtual std::shared_ptr<Transfer> start(const Message& message) = 0;
  virtual void look_after(const std::shared_ptr<Transfer>& /*transfer*/) {}
  /// Returns when the transfer is done, or the time is up.
  virtual void await(Transfer& transfer) = 0;
  /// After this the transport no longer touches the transfer's buffer, and may be of no further use.
  virtual void abandon(Transfer& transfer) = 0;

 private:
  friend class Request;

  Seconds timeout_;
  Stopwatch age_;
};

}  // namespace caravan::comm
