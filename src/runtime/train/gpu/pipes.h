#pragma once

#include <deque>

#include "runtime/train/gpu/communicator.h"
#include "runtime/train/pipe.h"

namespace caravan::train::gpu {

/// Messages have a communicator and a stream of their own, which events join to the rank's. The host never waits.
class NcclPipe : public Pipe {
 public:
  /// What outlasts a pipe, for the next one between the same two chunks.
  struct Link {
    Communicators::Communicator* communicator = nullptr;
    std::optional<c10::Stream> stream;
  };
  /// Both ends make theirs together. An empty link is connected first.
  NcclPipe(comm::Transport& transport, End end, Communicators& communicators, Link& link);

  void send(const at::Tensor& tensor) override;
  void flush() override;
  /// A kernel that waits for its peer holds up whatever needs an idle GPU, such as loading another kernel.
  bool needs_global_order() const override { return true; }
  void expect() override;
  at::Tensor receive() override;

 private:
  struct Message {
    at::Tensor tensor;
    Event end;
  };

  void start(const at::Tensor& tensor);

  Communicators& all_;
  const Link& link_;
  std::deque<Message> messages_;
};

/// Copies through the host, and waits for it. NCCL refuses two ranks on one GPU.
class StagedPipe : public Pipe {
 public:
  StagedPipe(comm::Transport& transport, End end, at::Device device)
      : Pipe(transport, std::move(end)), device_(device) {}

  void send(const at::Tensor& tensor) override { Pipe::send(tensor.cpu()); }
  at::Tensor receive() override { return Pipe::receive().to(device_); }

 private:
  at::Device device_;
};

}  // namespace caravan::train::gpu
