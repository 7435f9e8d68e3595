#pragma once

#include <mpi.h>

#include <condition_variable>
#include <mutex>
#include <vector>

#include "runtime/comm/transport.h"
#include "runtime/comm/waiting.h"

namespace caravan::comm {

/// Messages over a copy of an MPI communicator. Whoever waits polls MPI itself, so no message needs a second thread.
/// Threads take turns in MPI, which must allow that (MPI_THREAD_SERIALIZED) if there are several.
class MpiTransport : public Transport {
 public:
  /// All ranks of `communicator` call it together. With an infinite `timeout`, one thread alone may use it.
  MpiTransport(MPI_Comm communicator, Seconds timeout);
  ~MpiTransport() override;

  Rank rank() const override { return rank_; }
  int size() const override { return size_; }
  std::string host() const override { return host_; }
  Seconds now() const override { return Seconds(MPI_Wtime()); }
  Vendor vendor(const std::vector<Rank>& members) override;

  /// Makes a blocking call into MPI under the deadline. `what` completes "waiting for all ranks to".
  void call(std::string_view what, const std::function<void()>& blocking);

  /// Polls while messages that were left running are under way, until `stop_serving`. It needs a thread of its
  /// own, and is there because some MPI transports make no progress unaided.
  void serve();
  void stop_serving();

  /// A message was given up. MPI cannot reliably withdraw one, so the transport makes no more progress.
  bool broken() const { return broken_; }

 private:
  struct Pending;

  std::shared_ptr<Transfer> start(const Message& message) override;
  void look_after(const std::shared_ptr<Transfer>& transfer) override;
  void await(Transfer& transfer) override;
  void abandon(Transfer& transfer) override;
  /// With the lock held. Returns whether the transfer has ended.
  bool test(Pending& pending) const;

  Watchdog watchdog_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  std::vector<MPI_Comm> subgroups_;
  Rank rank_;
  int size_ = 0;
  std::string host_;

  /// Held while MPI is entered.
  std::mutex mutex_;
  std::condition_variable work_;
  /// Those that `serve` looks after.
  std::vector<std::shared_ptr<Pending>> open_;
  bool stopping_ = false;
  std::atomic<bool> broken_ = false;
};

}  // namespace caravan::comm
