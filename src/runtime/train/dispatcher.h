#pragma once

#include "alltoall/dispatch.h"
#include "alltoall/hop_plan.h"
#include "runtime/comm/all_to_all.h"
#include "runtime/kernels/path.h"
#include "runtime/nn/segment.h"
#include "runtime/train/process_group.h"

namespace caravan::train {

/// Takes each routed row to the rank of its expert, and the results back. Routing weights travel with the rows, so
/// the results return already weighted and no expert output needs saving. Every member takes part in every
/// exchange, with no rows if it has none.
///
/// Rows and their indices stay on the device. The host waits once in a dispatch, for counts that size all its hops.
class Dispatcher {
 public:
  struct Options {
    /// Deduplicated rows follow the two-level plan.
    bool deduplicate = false;
    /// For flat rows; empty for the fastest.
    std::optional<alltoall::Algorithm> algorithm;
    /// The vendor's all-to-all is a candidate only if it may keep the core and the library to itself while it waits.
    bool may_block = true;
    kernels::Path path = kernels::Path::Tuned;
    at::Device device = at::kCPU;
  };

  /// All members make theirs together.
  Dispatcher(std::shared_ptr<ProcessGroup> process_group, const alltoall::Topology& topology, const Options& options);

  // Two segments. `dispatch` leaves a record in the flow, which `combine` consumes.
  nn::Backward dispatch(nn::Flow& flow);
  nn::Backward combine(nn::Flow& flow);

 private:
  using Sizes = std::vector<std::int64_t>;
  /// Rows and what goes with them differ too much in size to share a choice of algorithm.
  enum class Cargo { Rows, Weights };

  /// What a hop's messages can be, whatever the routing.
  struct Hop {
    kernels::Hop kernel;
    // For each member, the final destinations of what may go to it, and of what may come from it.
    std::vector<std::vector<int>> leaving;
    std::vector<std::vector<int>> coming;
  };

  Hop describe_hop(int hop, const alltoall::SendRecvPlan::Hop& messages, const Options& options) const;
  void exchange(Cargo cargo, const comm::Parts& parts);
  at::Tensor exchange(Cargo cargo, const at::Tensor& rows, const Sizes& sent, const Sizes& received);
  /// Tells the next holders what is coming. Returns the rows that each member sends to this one, and makes `counts`
  /// those of what it will then hold.
  Sizes announce(const Hop& hop, kernels::Hop::Counts& counts);
  /// Sends out copies of rows, or of their weights.
  at::Tensor spread(Cargo cargo, const at::Tensor& held, const nn::DispatchHop& hop);
  /// The transpose of `spread`: brings the copies back, and sums them.
  at::Tensor reduce(Cargo cargo, const at::Tensor& copies, const nn::DispatchHop& hop);
  /// A flat copy of a row takes one weight along, and a deduplicated one all.
  bool moves_singly(Cargo cargo) const { return cargo == Cargo::Weights && !deduplicate_; }

  std::shared_ptr<ProcessGroup> process_group_;
  const comm::Group& group_;
  bool deduplicate_;
  alltoall::HopPlan plan_;
  std::vector<Hop> hops_;
  /// One for each kind of cargo; none if messages go straight to their targets.
  std::vector<comm::AllToAll> choosers_;
  comm::Vendor vendor_;
  kernels::Path path_;
};

}  // namespace caravan::train
