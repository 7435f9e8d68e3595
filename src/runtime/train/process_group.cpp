#include "runtime/train/process_group.h"

#include "runtime/comm/exchange.h"

namespace caravan::train {
namespace {

std::span<float> floats(const at::Tensor& data) {
  return {data.data_ptr<float>(), static_cast<std::size_t>(data.numel())};
}

}  // namespace

std::span<std::byte> bytes_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

void ProcessGroup::reduce_scatter(const at::Tensor& data) {
  const at::Tensor wide = data.to(at::kFloat);
  group_.reduce_scatter(floats(wide));
  if (!wide.is_same(data)) data.copy_(wide);
}

void ProcessGroup::all_gather(const at::Tensor& data) { group_.all_gather(bytes_of(data), data.element_size()); }

void ProcessGroup::all_reduce(const at::Tensor& data) {
  reduce_scatter(data);
  all_gather(data);
}

void ProcessGroup::all_to_all(const at::Tensor& rows, std::span<const std::int64_t> sent, const at::Tensor& arrived,
                              std::span<const std::int64_t> received) {
  exchange_directly(group_, comm::Parts::of_rows(rows.data_ptr(), sent, arrived.data_ptr(), received,
                                                 rows.size(1) * rows.element_size()));
}

void ProcessGroup::exchange(const std::vector<P2POp>& out, const std::vector<P2POp>& in) {
  std::vector<comm::Request> requests;
  requests.reserve(out.size() + in.size());
  for (const P2POp& op : out) requests.push_back(group_.send(op.peer, bytes_of(op.tensor)));
  for (const P2POp& op : in) requests.push_back(group_.receive(op.peer, bytes_of(op.tensor)));
  for (const comm::Request& request : requests) request.wait();
}

}  // namespace caravan::train
