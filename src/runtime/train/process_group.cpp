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

void Channel::reduce_scatter(const at::Tensor& data) {
  const at::Tensor wide = data.to(at::kFloat);
  group_.reduce_scatter(floats(wide));
  if (!wide.is_same(data)) data.copy_(wide);
}

void Channel::all_gather(const at::Tensor& data) { group_.all_gather(bytes_of(data), data.element_size()); }

void Channel::all_reduce(const at::Tensor& data) {
  reduce_scatter(data);
  all_gather(data);
}

void Channel::all_to_all(const at::Tensor& rows, std::span<const std::int64_t> sent, const at::Tensor& arrived,
                         std::span<const std::int64_t> received) {
  exchange_directly(group_, comm::Parts::of_rows(rows.data_ptr(), sent, arrived.data_ptr(), received,
                                                 rows.size(1) * rows.element_size()));
}

void Channel::exchange(const std::vector<Parcel>& out, const std::vector<Parcel>& in) {
  std::vector<comm::Request> requests;
  requests.reserve(out.size() + in.size());
  for (const Parcel& parcel : out) requests.push_back(group_.send(parcel.peer, bytes_of(parcel.tensor)));
  for (const Parcel& parcel : in) requests.push_back(group_.receive(parcel.peer, bytes_of(parcel.tensor)));
  for (const comm::Request& request : requests) request.wait();
}

}  // namespace caravan::train
