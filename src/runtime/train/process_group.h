#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "runtime/comm/group.h"

namespace caravan::train {

/// Collectives on the contiguous tensors of a group. This one works in host memory, and is the definition of those that
/// a device brings. To the calling thread a call has ended when it returns.
class ProcessGroup {
 public:
  explicit ProcessGroup(comm::Group group) : group_(std::move(group)) {}
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  virtual ~ProcessGroup() = default;

  /// For what is small and on the host.
  const comm::Group& group() const { return group_; }

  /// In place, with the shards of `comm::Group`.
  virtual void reduce_scatter(const at::Tensor& data);
  virtual void all_gather(const at::Tensor& data);
  virtual void all_reduce(const at::Tensor& data);

  /// Sends `sent[i]` rows to member i, and receives `received[i]` rows from it, each in member order.
  virtual void all_to_all(const at::Tensor& rows, std::span<const std::int64_t> sent, const at::Tensor& arrived,
                          std::span<const std::int64_t> received);

  struct P2POp {
    /// Another member.
    int peer = 0;
    at::Tensor tensor;
  };
  /// Operations between two members pair up in their order. A member that has none need not call.
  virtual void exchange(const std::vector<P2POp>& out, const std::vector<P2POp>& in);

 private:
  comm::Group group_;
};

std::span<std::byte> bytes_of(const at::Tensor& tensor);

}  // namespace caravan::train
