#pragma once

#include "runtime/train/gpu/communicator.h"
#include "runtime/train/process_group.h"

namespace caravan::train::gpu {

/// Queues each collective on the calling thread's stream and returns, so it has ended for whatever is queued next.
class NcclProcessGroup : public ProcessGroup {
 public:
  /// All members make theirs together.
  NcclProcessGroup(comm::Group group, Communicators& communicators);

  void reduce_scatter(const at::Tensor& data) override;
  void all_gather(const at::Tensor& data) override;
  void all_reduce(const at::Tensor& data) override;
  void all_to_all(const at::Tensor& rows, std::span<const std::int64_t> sent, const at::Tensor& arrived,
                  std::span<const std::int64_t> received) override;
  void exchange(const std::vector<P2POp>& out, const std::vector<P2POp>& in) override;

 private:
  void launch(const char* what, const at::Tensor& data, const Communicators::Calls& calls);

  Communicators& all_;
  const Nccl& nccl_;
  Communicators::Communicator& own_;
};

/// Copies to the host, and uses its collectives. NCCL refuses two ranks on one GPU.
class StagedProcessGroup : public ProcessGroup {
 public:
  explicit StagedProcessGroup(const comm::Group& group) : ProcessGroup(group), host_(group) {}

  void reduce_scatter(const at::Tensor& data) override { in_place(&ProcessGroup::reduce_scatter, data); }
  void all_gather(const at::Tensor& data) override { in_place(&ProcessGroup::all_gather, data); }
  void all_reduce(const at::Tensor& data) override { in_place(&ProcessGroup::all_reduce, data); }
  void all_to_all(const at::Tensor& rows, std::span<const std::int64_t> sent, const at::Tensor& arrived,
                  std::span<const std::int64_t> received) override;
  void exchange(const std::vector<P2POp>& out, const std::vector<P2POp>& in) override;

 private:
  void in_place(void (ProcessGroup::*collective)(const at::Tensor&), const at::Tensor& data);

  ProcessGroup host_;
};

at::Tensor copy_on_host(const at::Tensor& tensor);
at::Tensor room_on_host(const at::Tensor& like);

}  // namespace caravan::train::gpu
