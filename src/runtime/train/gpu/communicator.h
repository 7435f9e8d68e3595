#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "runtime/comm/group.h"
#include "runtime/train/gpu/device.h"

namespace caravan::train::gpu {

/// Owns a rank's NCCL communicators, and gives their operations a deadline. A kernel whose peer is gone spins for ever,
/// and so would any wait for the GPU. So a thread watches, and on an error aborts them all, which ends the kernels.
class Communicators {
 public:
  struct Communicator {
    Nccl::Comm handle = nullptr;
    /// Held while NCCL is called with the handle.
    std::timed_mutex in_use;
  };
  using Calls = std::function<void(Nccl::Comm, Nccl::Queue)>;

  Communicators(const Device& device, Seconds timeout);
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  /// Waits for what is under way, up to its deadline.
  ~Communicators();

  const Nccl& nccl() const { return nccl_; }
  const Device& device() const { return device_; }

  /// All `size` members call it together, with the id that one of them has made.
  Communicator& join(const Nccl::UniqueId& id, int size, int index);
  Nccl::UniqueId new_id() const;

  /// Queues `calls` as one NCCL group on the calling thread's stream, and returns the point after them. They use
  /// `tensors`.
  Event launch(Communicator& communicator, const char* what, at::TensorList tensors, const Calls& calls);

  /// Throws unless NCCL's answer is success.
  void require(Nccl::Result result) const;
  /// Throws if the communicators were aborted. What they have delivered since the last check is then worthless.
  void check() const;

 private:
  struct Operation {
    const char* what;
    Stopwatch age;
    /// Null while NCCL still has the calling thread, as it does to connect.
    Event end;
  };

  void watch();
  /// Empty if all is well.
  std::string find_fault();
  void abort_all();

  const Device& device_;
  const Nccl& nccl_;
  Seconds timeout_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Communicator> all_;
  std::list<Operation> under_way_;
  std::string fault_;
  bool closing_ = false;
  std::thread watcher_;
};

}  // namespace caravan::train::gpu
