#include "runtime/train/gpu/device_backend.h"

#include <algorithm>

#include "runtime/train/gpu/device.h"
#include "runtime/train/gpu/process_groups.h"

namespace caravan::train::gpu {
namespace {

/// A trainer has one for its passes, and one for its optimizer.
constexpr int kStreams = 2;

int place_on_host(comm::Transport& transport) {
  const std::vector<std::string> hosts = comm::Group::world(transport).all_gather_text(transport.host());
  return static_cast<int>(std::count(hosts.begin(), hosts.begin() + transport.rank().value(), transport.host()));
}

}  // namespace

DeviceBackend::DeviceBackend(comm::Transport& transport, Driver& driver, Seconds timeout)
    : Backend(transport), device_(driver, place_on_host(transport) % driver.device_count()) {
  const comm::Group world = comm::Group::world(transport);
  std::map<std::string, int> ranks_on;
  for (const std::string& gpu : world.all_gather_text(transport.host() + ' ' + device_.properties().address)) {
    sharers_ = std::max(sharers_, ++ranks_on[gpu]);
  }
  const bool all_have_nccl = std::ranges::min(world.all_gather_value(driver.nccl() != nullptr ? 1 : 0)) == 1;
  if (world.size() > 1 && sharers_ == 1 && all_have_nccl) communicators_.emplace(device_, timeout);
  // Ranks in one process must not be given the same stream for their jobs, or one could take memory that the other has
  // just freed.
  const bool enough = kStreams * sharers_ <= Device::kPooledStreams;
  for (int i = 0; i < kStreams; ++i) streams_.push_back(enough ? device_.pooled_stream(true) : device_.stream());
}

std::shared_ptr<ProcessGroup> DeviceBackend::process_group(const std::vector<Rank>& members,
                                                           comm::CommunicatorId communicator) {
  const comm::Group group(transport(), members, communicator);
  if (staged() || group.size() == 1) return std::make_shared<StagedProcessGroup>(group);
  std::shared_ptr<ProcessGroup>& known = process_groups_[{members, communicator}];
  if (!known) known = std::make_shared<NcclProcessGroup>(group, *communicators_);
  return known;
}

std::unique_ptr<Pipe> DeviceBackend::pipe(const Pipe::End& end) {
  if (staged()) return std::make_unique<StagedPipe>(transport(), end, device());
  return std::make_unique<NcclPipe>(transport(), end, *communicators_, links_[{end.peer, end.number}]);
}

std::unique_ptr<Stream> DeviceBackend::stream() {
  return std::make_unique<DeviceStream>(device_, streams_[streams_given_++ % kStreams]);
}

std::unique_ptr<Timer> DeviceBackend::timer() { return std::make_unique<DeviceTimer>(device_); }

void DeviceBackend::check() const {
  if (communicators_) communicators_->check();
}

}  // namespace caravan::train::gpu
