#include "runtime/train/gpu/process_groups.h"

#include "base/error.h"
#include "base/math.h"

namespace caravan::train::gpu {
namespace {

Nccl::Type type_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat: return Nccl::Float32;
    case at::kBFloat16: return Nccl::Bfloat16;
    case at::kHalf: return Nccl::Float16;
    default: throw RunError("no collective for tensors of {}", c10::toString(tensor.scalar_type()));
  }
}

/// Those of `comm::Group`. The last ones may be shorter, or empty.
std::vector<at::Tensor> shards_of(const at::Tensor& data, int members) {
  const std::int64_t each = ceil_div(data.numel(), std::int64_t{members});
  std::vector<at::Tensor> shards;
  for (int i = 0; i < members; ++i) shards.push_back(data.view(-1).slice(0, each * i, each * (i + 1)));
  return shards;
}

Communicators::Communicator& join(const comm::Group& group, Communicators& all) {
  // Joining has no deadline, but this exchange has, and it ends only if every member has come.
  const Nccl::UniqueId id = group.all_gather_value(group.index() == 0 ? all.new_id() : Nccl::UniqueId{}).front();
  return all.join(id, group.size(), group.index());
}

}  // namespace

NcclProcessGroup::NcclProcessGroup(comm::Group group, Communicators& communicators)
    : ProcessGroup(std::move(group)), all_(communicators), nccl_(all_.nccl()), own_(join(this->group(), all_)) {}

void NcclProcessGroup::launch(const char* what, const at::Tensor& data, const Communicators::Calls& calls) {
  TORCH_CHECK(data.is_contiguous(), what, " needs a contiguous tensor");
  if (data.numel() == 0) return;
  all_.launch(own_, what, data, calls);
}

// NCCL's own reduce-scatter and all-gather need equal shards. Others take one rooted collective each, in one group.

void NcclProcessGroup::reduce_scatter(const at::Tensor& data) {
  const std::vector<at::Tensor> shards = shards_of(data, group().size());
  const Nccl::Type type = type_of(data);
  launch("reduce-scatter", data, [&](Nccl::Comm comm, Nccl::Queue queue) {
    if (data.numel() % group().size() == 0) {
      const at::Tensor& own = shards[group().index()];
      all_.require(nccl_.reduce_scatter(data.data_ptr(), own.data_ptr(), own.numel(), type, Nccl::Sum, comm, queue));
      return;
    }
    for (int root = 0; root < group().size() && shards[root].numel() > 0; ++root) {
      void* const values = shards[root].data_ptr();
      all_.require(nccl_.reduce(values, values, shards[root].numel(), type, Nccl::Sum, root, comm, queue));
    }
  });
}

void NcclProcessGroup::all_gather(const at::Tensor& data) {
  const std::vector<at::Tensor> shards = shards_of(data, group().size());
  launch("all-gather", data, [&](Nccl::Comm comm, Nccl::Queue queue) {
    if (data.numel() % group().size() == 0) {
      const at::Tensor& own = shards[group().index()];
      all_.require(nccl_.all_gather(own.data_ptr(), data.data_ptr(), own.nbytes(), Nccl::Uint8, comm, queue));
      return;
    }
    for (int root = 0; root < group().size() && shards[root].numel() > 0; ++root) {
      void* const values = shards[root].data_ptr();
      all_.require(nccl_.broadcast(values, values, shards[root].nbytes(), Nccl::Uint8, root, comm, queue));
    }
  });
}

void NcclProcessGroup::all_reduce(const at::Tensor& data) {
  const Nccl::Type type = type_of(data);
  launch("all-reduce", data, [&](Nccl::Comm comm, Nccl::Queue queue) {
    all_.require(nccl_.all_reduce(data.data_ptr(), data.data_ptr(), data.numel(), type, Nccl::Sum, comm, queue));
  });
}

void NcclProcessGroup::all_to_all(const at::Tensor& rows, std::span<const std::int64_t> sent, const at::Tensor& arrived,
                                  std::span<const std::int64_t> received) {
  const std::vector<at::Tensor> leaving = rows.split_with_sizes({sent.data(), sent.size()});
  const std::vector<at::Tensor> coming = arrived.split_with_sizes({received.data(), received.size()});
  std::vector<P2POp> out;
  std::vector<P2POp> in;
  for (int peer = 0; peer < group().size(); ++peer) {
    if (peer == group().index()) {
      coming[peer].copy_(leaving[peer]);
    } else {
      out.push_back({peer, leaving[peer]});
      in.push_back({peer, coming[peer]});
    }
  }
  exchange(out, in);
}

void NcclProcessGroup::exchange(const std::vector<P2POp>& out, const std::vector<P2POp>& in) {
  // Both ends know which tensors are empty, and skip them.
  std::vector<std::pair<const P2POp*, bool>> filled;
  std::vector<at::Tensor> tensors;
  for (const std::vector<P2POp>* ops : {&out, &in}) {
    for (const P2POp& op : *ops) {
      if (op.tensor.numel() == 0) continue;
      TORCH_CHECK(op.tensor.is_contiguous(), "an exchange needs contiguous tensors");
      tensors.push_back(op.tensor);
      filled.emplace_back(&op, ops == &out);
    }
  }
  if (filled.empty()) return;
  all_.launch(own_, "exchange", tensors, [&](Nccl::Comm comm, Nccl::Queue queue) {
    for (const auto& [op, sending] : filled) {
      const std::span<std::byte> bytes = bytes_of(op->tensor);
      all_.require(sending ? nccl_.send(bytes.data(), bytes.size(), Nccl::Uint8, op->peer, comm, queue)
                           : nccl_.recv(bytes.data(), bytes.size(), Nccl::Uint8, op->peer, comm, queue));
    }
  });
}

at::Tensor room_on_host(const at::Tensor& like) {
  return like.new_empty(like.sizes(), like.options().device(at::kCPU));
}

at::Tensor copy_on_host(const at::Tensor& tensor) { return room_on_host(tensor).copy_(tensor); }

void StagedProcessGroup::in_place(void (ProcessGroup::*collective)(const at::Tensor&), const at::Tensor& data) {
  if (group().size() == 1) return;
  const at::Tensor staged = copy_on_host(data);
  (host_.*collective)(staged);
  data.copy_(staged);
}

void StagedProcessGroup::all_to_all(const at::Tensor& rows, std::span<const std::int64_t> sent,
                                    const at::Tensor& arrived, std::span<const std::int64_t> received) {
  const at::Tensor room = room_on_host(arrived);
  host_.all_to_all(copy_on_host(rows), sent, room, received);
  arrived.copy_(room);
}

void StagedProcessGroup::exchange(const std::vector<P2POp>& out, const std::vector<P2POp>& in) {
  std::vector<P2POp> leaving = out;
  std::vector<P2POp> coming = in;
  for (P2POp& op : leaving) op.tensor = copy_on_host(op.tensor);
  for (P2POp& op : coming) op.tensor = room_on_host(op.tensor);
  host_.exchange(leaving, coming);
  for (std::size_t i = 0; i < in.size(); ++i) in[i].tensor.copy_(coming[i].tensor);
}

}  // namespace caravan::train::gpu
