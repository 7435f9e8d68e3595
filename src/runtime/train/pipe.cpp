#include "runtime/train/pipe.h"

#include <ATen/ops/empty.h>

#include "runtime/train/process_group.h"

namespace caravan::train {

comm::Tag Pipe::tag() const { return comm::Tag(comm::kFirstFreeTag.value() + end_.number); }

void Pipe::send(const at::Tensor& tensor) {
  for (; !under_way_.empty() && under_way_.front().request.done(); under_way_.pop_front()) {
    under_way_.front().request.wait();
  }
  under_way_.push_back({tensor, transport_.send(end_.peer, tag(), bytes_of(tensor))});
  under_way_.back().request.leave_running();
}

void Pipe::flush() {
  for (; !under_way_.empty(); under_way_.pop_front()) under_way_.front().request.wait();
}

void Pipe::expect() {
  const at::Tensor room = at::empty(end_.shape, end_.type);
  under_way_.push_back({room, transport_.receive(end_.peer, tag(), bytes_of(room))});
  under_way_.back().request.leave_running();
}

at::Tensor Pipe::receive() {
  under_way_.front().request.wait();
  at::Tensor tensor = under_way_.front().tensor;
  under_way_.pop_front();
  return tensor;
}

}  // namespace caravan::train
