#include "runtime/train/gpu/pipes.h"

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

#include "runtime/train/process_group.h"

namespace caravan::train::gpu {

NcclPipe::NcclPipe(comm::Transport& transport, End end, Communicators& communicators, Link& link)
    : Pipe(transport, std::move(end)), all_(communicators), link_(link) {
  if (link.communicator != nullptr) return;
  // Joining has no deadline, but this exchange has, and it ends only if both have come.
  const bool sending = this->end().sending;
  const Nccl::UniqueId own = sending ? all_.new_id() : Nccl::UniqueId{};
  Nccl::UniqueId other{};
  const comm::Request heard =
      transport.receive(this->end().peer, tag(), std::as_writable_bytes(std::span(other.bytes)));
  transport.send(this->end().peer, tag(), std::as_bytes(std::span(own.bytes))).wait();
  heard.wait();
  link = {&all_.join(sending ? own : other, 2, sending ? 0 : 1), all_.device().pooled_stream(false)};
}

void NcclPipe::start(const at::Tensor& tensor) {
  // New room waits too, since kernels that are still queued may use its memory.
  const Event ready = all_.device().record();
  const c10::StreamGuard on_stream(*link_.stream);
  all_.device().wait_for(ready);
  const std::span<std::byte> bytes = bytes_of(tensor);
  const auto calls = [&](Nccl::Comm comm, Nccl::Queue queue) {
    all_.require(end().sending ? all_.nccl().send(bytes.data(), bytes.size(), Nccl::Uint8, 1, comm, queue)
                               : all_.nccl().recv(bytes.data(), bytes.size(), Nccl::Uint8, 0, comm, queue));
  };
  messages_.push_back({tensor, all_.launch(*link_.communicator, "pipeline message", tensor, calls)});
}

void NcclPipe::send(const at::Tensor& tensor) {
  while (!messages_.empty() && messages_.front().end->query()) messages_.pop_front();
  start(tensor.contiguous());
}

void NcclPipe::flush() {
  if (!messages_.empty()) all_.device().wait_for(messages_.back().end);
  messages_.clear();
}

void NcclPipe::expect() { start(at::empty(end().shape, at::TensorOptions(all_.device().id()).dtype(end().type))); }

at::Tensor NcclPipe::receive() {
  const Message message = messages_.front();
  messages_.pop_front();
  all_.device().wait_for(message.end);
  return message.tensor;
}

}  // namespace caravan::train::gpu
