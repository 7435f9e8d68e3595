#pragma once

#include <future>
#include <optional>
#include <thread>

#include "runtime/comm/group.h"

namespace caravan::run {

/// Names a rank that is frozen, or whose node is gone. A wait that times out cannot, because its peer may only be
/// waiting too. So each rank has a thread that sends the next rank a sign of life, ten times in a timeout.
class Heartbeat {
 public:
  Heartbeat(comm::Transport& transport, Seconds timeout);
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;
  /// Without `finish`, it leaves the transport broken.
  ~Heartbeat();

  /// Every rank calls it, once all have done their work.
  void finish();

 private:
  void beat(Seconds timeout);
  void listen();
  void stop();

  comm::Group ring_;
  std::string previous_host_;
  std::byte heard_{};
  std::optional<comm::Request> incoming_;
  std::optional<comm::Request> outgoing_;
  std::promise<void> stopping_;
  std::thread thread_;
};

}  // namespace caravan::run
