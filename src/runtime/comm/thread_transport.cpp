#include "runtime/comm/thread_transport.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/machine.h"
#include "runtime/comm/waiting.h"

namespace caravan::comm {
namespace {

/// Where sends and receives meet. Whichever comes second copies the bytes.
struct Hub {
  using Envelope = std::tuple<Rank, Rank, Tag>;  // from, to, tag

  std::mutex mutex;
  std::condition_variable changed;
  /// Each queue holds only sends or only receives.
  std::map<Envelope, std::deque<std::shared_ptr<Transfer>>> unmatched;
  std::exception_ptr failure;
};

class ThreadTransport : public Transport {
 public:
  ThreadTransport(Hub& hub, Rank rank, int size, Seconds timeout)
      : Transport(timeout), hub_(hub), rank_(rank), size_(size) {}

  Rank rank() const override { return rank_; }
  int size() const override { return size_; }
  std::string host() const override { return host_name(); }

 private:
  auto& queue_of(const Transfer& transfer) {
    return hub_.unmatched[transfer.sending ? Hub::Envelope{rank_, transfer.peer, transfer.tag}
                                           : Hub::Envelope{transfer.peer, rank_, transfer.tag}];
  }

  std::shared_ptr<Transfer> start(const Message& message) override {
    auto transfer = std::make_shared<Transfer>(message);
    const std::lock_guard lock(hub_.mutex);
    auto& queue = queue_of(*transfer);
    if (queue.empty() || queue.front()->sending == transfer->sending) {
      queue.push_back(transfer);
      return transfer;
    }
    Transfer& send = transfer->sending ? *transfer : *queue.front();
    Transfer& receive = transfer->sending ? *queue.front() : *transfer;
    receive.moved = send.size;
    if (send.size == receive.size) std::copy_n(send.data, send.size, receive.data);
    send.done = receive.done = true;
    queue.pop_front();
    hub_.changed.notify_all();
    return transfer;
  }

  void await(Transfer& transfer) override {
    std::unique_lock lock(hub_.mutex);
    wait_in_slices(timeout(), [&](auto slice) {
      return hub_.changed.wait_for(lock, slice, [&] { return transfer.done || hub_.failure; });
    });
    if (!transfer.done && hub_.failure) throw RunError("another rank failed");
  }

  void abandon(Transfer& transfer) override {
    const std::lock_guard lock(hub_.mutex);
    std::erase_if(queue_of(transfer), [&](const auto& queued) { return queued.get() == &transfer; });
  }

  Hub& hub_;
  Rank rank_;
  int size_;
};

}  // namespace

void run_on_threads(int ranks, Seconds timeout, const std::function<void(Transport&)>& body) {
  Hub hub;
  const auto run = [&](int rank) {
    try {
      ThreadTransport transport(hub, Rank(rank), ranks, timeout);
      body(transport);
    } catch (...) {
      const std::lock_guard lock(hub.mutex);
      if (!hub.failure) hub.failure = std::current_exception();
      hub.changed.notify_all();
    }
  };
  {
    std::vector<std::jthread> others;
    for (int rank = 1; rank < ranks; ++rank) others.emplace_back(run, rank);
    run(0);
  }
  if (hub.failure) std::rethrow_exception(hub.failure);
}

}  // namespace caravan::comm
