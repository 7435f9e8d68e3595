#include "runtime/run/heartbeat.h"

#include "base/console.h"
#include "base/machine.h"
#include "base/text.h"

namespace caravan::run {
namespace {

constexpr comm::CommunicatorId kHeartbeatCommunicator{comm::kCommunicators - 1};
constexpr int kBeatsInTimeout = 10;
constexpr std::byte kAlive{0};
constexpr std::byte kDone{1};

}  // namespace

Heartbeat::Heartbeat(comm::Transport& transport, Seconds timeout)
    : ring_(transport, comm::Group::world(transport).members(), kHeartbeatCommunicator),
      previous_host_(ring_.all_gather_text(host_name())[ring_.around(-1)]) {
  if (ring_.size() > 1) thread_ = std::thread([this, timeout] { beat(timeout); });
}

Heartbeat::~Heartbeat() { stop(); }

void Heartbeat::stop() {
  if (!thread_.joinable()) return;
  stopping_.set_value();
  thread_.join();
}

void Heartbeat::listen() { incoming_.emplace(ring_.receive(ring_.around(-1), {&heard_, 1})); }

void Heartbeat::beat(Seconds timeout) try {
  const std::future<void> stopping = stopping_.get_future();
  const std::chrono::duration<double> pause(timeout.value() / kBeatsInTimeout);
  // Silence is counted in beats, so time for which the whole job was suspended does not count.
  for (int silent = 0; stopping.wait_for(pause) == std::future_status::timeout;) {
    if (!outgoing_ || outgoing_->done()) outgoing_.emplace(ring_.send(ring_.around(1), {&kAlive, 1})).leave_running();
    if (!incoming_ || incoming_->done()) {
      if (heard_ == kDone) return;
      silent = 0;
      listen();
      incoming_->leave_running();
    } else if (++silent == kBeatsInTimeout / 2) {
      complain(fmt::format("rank {} on {} is frozen or cut off: it has given no sign of life for {}", ring_.around(-1),
                           printable(previous_host_), to_string(timeout / 2)));
    }
  }
} catch (const RunError&) {
  return;  // the transport has broken, which the rank itself reports
}

void Heartbeat::finish() {
  if (ring_.size() == 1) return;
  stop();
  const comm::Request last = ring_.send(ring_.around(1), {&kDone, 1});
  if (incoming_) incoming_->wait();
  while (heard_ != kDone) {
    listen();
    incoming_->wait();
  }
  if (outgoing_) outgoing_->wait();
  last.wait();
}

}  // namespace caravan::run
