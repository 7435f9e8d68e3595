#pragma once

#include "runtime/train/gpu/communicator.h"
#include "runtime/train/process_group.h"

namespace caravan::train::gpu {

/// Queues each collective on the calling thread's stream and returns, so it has ended for whatever is queued next.
class NcclChannel : public Channel {
 public:
  /// All members make theirs together.
  NcclChannel(comm::Group group, Communicators& communicators);

  void reduce_scatter(const at::Tensor& data) override;
  void all_gather(const at::Tensor& data) override;
  void all_reduce(const at::Tensor& data) override;
  void all_to_all(const at::Tensor& rows, std::span<const std::int64_t> sent, const at::Tensor& arrived,
                  std::span<const std::int64_t> received) override;
  void exchange(const std::vector<Parcel>& out, const std::vector<Parcel>& in) override;

 private:
  void launch(const char* what, const at::Tensor& data, const Communicators::Calls& calls);

  Communicators& all_;
  const Nccl& nccl_;
  Communicators::Communicator& own_;
};

/// Copies to the host, and uses its collectives. NCCL refuses two ranks on one GPU.
class StagedChannel : public Channel {
 public:
  explicit StagedChannel(const comm::Group& group) : Channel(group), host_(group) {}

  void reduce_scatter(const at::Tensor& data) override { in_place(&Channel::reduce_scatter, data); }
  void all_gather(const at::Tensor& data) override { in_place(&Channel::all_gather, data); }
  void all_reduce(const at::Tensor& data) override { in_place(&Channel::all_reduce, data); }
  void all_to_all(const at::Tensor& rows, std::span<const std::int64_t> sent, const at::Tensor& arrived,
                  std::span<const std::int64_t> received) override;
  void exchange(const std::vector<Parcel>& out, const std::vector<Parcel>& in) override;

 private:
  void in_place(void (Channel::*collective)(const at::Tensor&), const at::Tensor& data);

  Channel host_;
};

at::Tensor copy_on_host(const at::Tensor& tensor);
at::Tensor room_on_host(const at::Tensor& like);

}  // namespace caravan::train::gpu
