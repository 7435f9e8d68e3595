#include "train/dispatcher.h"

#include <numeric>

#include "kernels/experts.h"
#include "kernels/linear.h"

namespace caravan::train {

using routing::DispatchRecord;

at::Tensor Dispatcher::exchange(const at::Tensor& rows, Counts sent, Counts received) const {
  const auto scope = clock_.enter(schedule::Phase::AllToAll);
  at::Tensor arrived = rows.new_empty({std::reduce(received.begin(), received.end()), rows.size(1)});
  group_.all_to_all(rows.data_ptr(), sent, arrived.data_ptr(), received, rows.size(1) * rows.element_size());
  return arrived;
}

at::Tensor Dispatcher::spread(const at::Tensor& rows, const std::vector<std::int64_t>& index,
                              const DispatchRecord& record) const {
  return exchange(rows.index_select(0, kernels::index_tensor(index, rows)), record.sent, record.received);
}

at::Tensor Dispatcher::collect(const at::Tensor& copies, const std::vector<std::int64_t>& index, std::int64_t count,
                               const DispatchRecord& record) const {
  at::Tensor sums = copies.new_zeros({count, copies.size(1)});
  kernels::add_rows(path_, sums, kernels::index_tensor(index, sums), exchange(copies, record.received, record.sent));
  return sums;
}

nn::Backward Dispatcher::dispatch(nn::Flow& flow) const {
  const int slots = flow.assignment->slots() / group_.size();
  const std::vector<std::int64_t> outgoing = flow.assignment->counts();
  std::vector<std::int64_t> incoming(outgoing.size());
  {
    const auto scope = clock_.enter(schedule::Phase::AllToAll);
    const std::vector<std::int64_t> each(group_.size(), slots);
    group_.all_to_all(outgoing.data(), each, incoming.data(), each, sizeof(std::int64_t));
  }
  const auto record = std::make_shared<const DispatchRecord>(
      DispatchRecord{flow.assignment, routing::totals_by_member(outgoing, group_.size()),
                     routing::totals_by_member(incoming, group_.size())});
  const std::int64_t tokens = flow.rows.size(0);
  const std::int64_t weights = flow.weights.size(0);

  flow.rows = spread(flow.rows, record->origin->rows, *record);
  flow.weights = spread(flow.weights.unsqueeze(1), record->origin->weights, *record).squeeze(1);
  flow.assignment = std::make_shared<routing::Assignment>(routing::assign_received(incoming, slots));
  flow.dispatched = record;
  return [=, this](nn::Flow& gradient, nn::WeightQueue& /*later*/) {
    gradient.rows = collect(gradient.rows, record->origin->rows, tokens, *record);
    gradient.weights = collect(gradient.weights.unsqueeze(1), record->origin->weights, weights, *record).squeeze(1);
  };
}

nn::Backward Dispatcher::combine(nn::Flow& flow) const {
  const std::shared_ptr<const DispatchRecord> record = std::exchange(flow.dispatched, {});
  flow.rows = collect(flow.rows, record->origin->rows, flow.hidden.size(0), *record);
  return [record, this](nn::Flow& gradient, nn::WeightQueue& /*later*/) {
    gradient.rows = spread(gradient.rows, record->origin->rows, *record);
  };
}

}  // namespace caravan::train
