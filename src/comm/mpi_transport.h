#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "comm/transport.h"

namespace caravan::comm {

/// This process as a rank of the MPI job that started it. One thread owns MPI, from initialising to finalising it:
/// it polls while messages are under way, because some MPI transports make no progress unaided, and otherwise sleeps.
class MpiTransport : public Transport {
 public:
  explicit MpiTransport(Seconds timeout);
  ~MpiTransport() override;

  Rank rank() const override { return rank_; }
  int size() const override { return size_; }

  /// Ends every rank of the job.
  [[noreturn]] void abort(int exit_code);

 private:
  void start(const std::shared_ptr<Transfer>& transfer) override;
  void await(const Transfer& transfer, Seconds timeout) override;
  void abandon(const Transfer& transfer) override;
  void serve();
  /// Waits for the communication thread to set `flag`, and ends the process at the deadline.
  void await_or_exit(const bool& flag, std::string_view what);

  std::mutex mutex_;
  /// Wakes the communication thread.
  std::condition_variable work_;
  /// Wakes the rank's own thread.
  std::condition_variable finished_;
  std::vector<std::shared_ptr<Transfer>> queued_;
  bool started_ = false;
  bool ended_ = false;
  bool awaited_ = false;
  bool abandoned_ = false;
  bool closing_ = false;
  std::optional<int> abort_code_;
  /// Held while MPI may touch buffers.
  std::mutex progress_;

  Rank rank_;
  int size_ = 0;
  std::thread thread_;
};

}  // namespace caravan::comm
