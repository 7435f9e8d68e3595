#pragma once

#include <memory>

#include "base/machine.h"
#include "runtime/train/phase_clock.h"
#include "runtime/train/pipe.h"
#include "runtime/train/process_group.h"
#include "runtime/train/stream.h"

namespace caravan::train {

/// Collectives of the passes, and those of gradients and weights, which run beside them.
inline constexpr comm::CommunicatorId kPassCommunicator{1};
inline constexpr comm::CommunicatorId kUpdateCommunicator{2};

/// Where a rank's tensors live, and how they travel. This one is the CPU's.
class Backend {
 public:
  explicit Backend(comm::Transport& transport) : transport_(transport) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  comm::Transport& transport() const { return transport_; }
  virtual at::Device device() const { return at::kCPU; }
  /// Also an emulated GPU does. A self-test then takes the sizes that suit a CPU.
  virtual bool computes_on_cpu() const { return true; }

  // All members, or both ends, ask together, and ranks ask for what they share in one order.
  virtual std::shared_ptr<ProcessGroup> process_group(const std::vector<Rank>& members,
                                                      comm::CommunicatorId communicator) {
    return std::make_shared<ProcessGroup>(comm::Group(transport_, members, communicator));
  }
  virtual std::unique_ptr<Pipe> pipe(const Pipe::End& end) { return std::make_unique<Pipe>(transport_, end); }

  virtual std::unique_ptr<Stream> stream() { return std::make_unique<Stream>(); }
  virtual std::unique_ptr<Timer> timer() { return std::make_unique<Timer>(); }
  virtual Bytes peak_memory() const { return peak_resident_memory(); }
  /// Throws if communication has failed behind the rank's back. Call it before trusting values read from the device.
  virtual void check() const {}

 private:
  comm::Transport& transport_;
};

}  // namespace caravan::train
