#include "runtime/train/dispatcher.h"

#include <numeric>

#include "runtime/comm/exchange.h"
#include "runtime/kernels/transfer.h"

namespace caravan::train {
namespace {

std::int64_t total(const std::vector<std::int64_t>& sizes) { return std::reduce(sizes.begin(), sizes.end()); }

}  // namespace

Dispatcher::Dispatcher(std::shared_ptr<ProcessGroup> process_group, const alltoall::Topology& topology,
                       const Options& options)
    : process_group_(std::move(process_group)),
      group_(process_group_->group()),
      deduplicate_(options.deduplicate),
      plan_(alltoall::dispatch_algorithm(topology, deduplicate_), topology),
      path_(options.path) {
  const alltoall::SendRecvPlan send_recv = send_recv_plan_of(plan_, group_.index());
  for (int hop = 0; hop < plan_.hops(); ++hop) hops_.push_back(describe_hop(hop, send_recv.hops[hop], options));
  if (deduplicate_ || (plan_.nodes() == 1 && !options.algorithm)) return;
  // Each call is one trial, so that choosing costs no extra traffic.
  for (int cargo = 0; cargo < 2; ++cargo)
    choosers_.emplace_back(group_, topology, comm::AllToAll::Options{options.algorithm});
  if (options.may_block) vendor_ = group_.transport().vendor(group_.members());
}

Dispatcher::Hop Dispatcher::describe_hop(int hop, const alltoall::SendRecvPlan::Hop& messages,
                                         const Options& options) const {
  const int own = group_.index();
  const auto destinations = [&](int from, int to) {
    std::vector<int> members;
    for (int member = 0; member < group_.size(); ++member) {
      if (plan_.next(hop, from, member) == to) members.push_back(member);
    }
    return members;
  };
  std::vector<int> holders(group_.size());
  for (int member = 0; member < group_.size(); ++member) holders[member] = plan_.next(hop, own, member);
  Hop described{{path_, kernels::upload(holders, options.device), deduplicate_}};
  described.leaving.resize(group_.size());
  described.leaving[own] = destinations(own, own);
  described.coming = described.leaving;
  for (const auto& message : messages.sends) described.leaving[message.peer] = destinations(own, message.peer);
  for (const auto& message : messages.receives) described.coming[message.peer] = destinations(message.peer, own);
  return described;
}

void Dispatcher::exchange(Cargo cargo, const comm::Parts& parts) {
  if (choosers_.empty()) {
    exchange_directly(group_, parts);
  } else {
    choosers_[static_cast<std::size_t>(cargo)].exchange(parts, vendor_);
  }
}

at::Tensor Dispatcher::exchange(Cargo cargo, const at::Tensor& rows, const Sizes& sent, const Sizes& received) {
  at::Tensor arrived = rows.new_empty({total(received), rows.size(1)});
  if (choosers_.empty() || !rows.is_cpu()) {
    process_group_->all_to_all(rows, sent, arrived, received);
  } else {
    exchange(cargo, comm::Parts::of_rows(rows.data_ptr(), sent, arrived.data_ptr(), received,
                                         rows.size(1) * rows.element_size()));
  }
  return arrived;
}

Dispatcher::Sizes Dispatcher::announce(const Hop& hop, kernels::Hop::Counts& counts) {
  // A message has its own rows, and then for each destination the rows and each slot's routes.
  const std::int64_t slots = std::ssize(counts.by_slot) / group_.size();
  const auto lengths = [&](const std::vector<std::vector<int>>& destinations) {
    Sizes sizes;
    for (const std::vector<int>& members : destinations)
      sizes.push_back(members.empty() ? 0 : 1 + std::ssize(members) * (1 + slots));
    return sizes;
  };
  Sizes outgoing;
  for (int peer = 0; peer < group_.size(); ++peer) {
    if (!hop.leaving[peer].empty()) outgoing.push_back(counts.by_holder[peer]);
    for (const int member : hop.leaving[peer]) {
      outgoing.push_back(counts.by_member[member]);
      std::copy_n(&counts.by_slot[member * slots], slots, std::back_inserter(outgoing));
    }
  }
  Sizes incoming(total(lengths(hop.coming)));
  auto parts = comm::Parts::of_rows(outgoing.data(), lengths(hop.leaving), incoming.data(), lengths(hop.coming),
                                    sizeof(std::int64_t));
  parts.equal = plan_.hops() == 1;
  exchange(Cargo::Weights, parts);

  Sizes received(group_.size());
  counts = {{}, Sizes(group_.size()), Sizes(counts.by_slot.size())};
  auto next = incoming.begin();
  for (int peer = 0; peer < group_.size(); ++peer) {
    if (!hop.coming[peer].empty()) received[peer] = *next++;
    for (const int member : hop.coming[peer]) {
      counts.by_member[member] += *next++;
      for (std::int64_t slot = 0; slot < slots; ++slot) counts.by_slot[member * slots + slot] += *next++;
    }
  }
  counts.by_holder = counts.by_member;  // if there is another hop, it is the last
  return received;
}

at::Tensor Dispatcher::spread(Cargo cargo, const at::Tensor& held, const nn::DispatchHop& hop) {
  const at::Tensor copies = moves_singly(cargo)
                                ? kernels::permute(path_, held.view({held.numel(), 1}), hop.copies.by_route())
                                : kernels::permute(path_, held, hop.copies);
  return exchange(cargo, copies, hop.sent, hop.received);
}

at::Tensor Dispatcher::reduce(Cargo cargo, const at::Tensor& copies, const nn::DispatchHop& hop) {
  const at::Tensor returned = exchange(cargo, copies, hop.received, hop.sent);
  if (!moves_singly(cargo)) return kernels::combine(path_, returned, hop.copies);
  return kernels::combine(path_, returned, hop.copies.by_route()).view(hop.copies.places_RW.sizes());
}

nn::Backward Dispatcher::dispatch(nn::Flow& flow) {
  kernels::Hop::Counts counts = hops_.front().kernel.count(flow.routes);
  const auto record = std::make_shared<std::vector<nn::DispatchHop>>();
  for (const Hop& hop : hops_) {
    nn::DispatchHop& done =
        record->emplace_back(nn::DispatchHop{hop.kernel.sort(flow.routes, total(counts.by_holder)), counts.by_holder});
    const at::Tensor slots = hop.kernel.slots_of_copies(flow.routes, done.copies, &hop == &hops_.back());
    done.received = announce(hop, counts);
    flow.routes.slots_RW = exchange(Cargo::Weights, slots, done.sent, done.received);
    flow.weights = spread(Cargo::Weights, flow.weights, done);
    flow.rows = spread(Cargo::Rows, flow.rows, done);
  }
  flow.routes.slots /= group_.size();
  const auto own = counts.by_slot.begin() + std::int64_t{flow.routes.slots} * group_.index();
  flow.routes.counts.assign(own, own + flow.routes.slots);
  flow.dispatched = record;
  return [record, this](nn::Flow& gradient, nn::WeightQueue& /*later*/) {
    for (auto hop = record->rbegin(); hop != record->rend(); ++hop) {
      gradient.weights = reduce(Cargo::Weights, gradient.weights, *hop);
      gradient.rows = reduce(Cargo::Rows, gradient.rows, *hop);
    }
  };
}

nn::Backward Dispatcher::combine(nn::Flow& flow) {
  const auto record = std::exchange(flow.dispatched, {});
  for (auto hop = record->rbegin(); hop != record->rend(); ++hop) flow.rows = reduce(Cargo::Rows, flow.rows, *hop);
  return [record, this](nn::Flow& gradient, nn::WeightQueue& /*later*/) {
    for (const nn::DispatchHop& hop : *record) gradient.rows = spread(Cargo::Rows, gradient.rows, hop);
  };
}

}  // namespace caravan::train
