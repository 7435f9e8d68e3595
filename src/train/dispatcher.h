#pragma once

#include "comm/group.h"
#include "kernels/path.h"
#include "nn/segment.h"
#include "train/phase_clock.h"

namespace caravan::train {

/// Takes each routed row to the rank of its expert, and the results back. Routing weights travel with the rows, so
/// the results return already weighted and no expert output needs saving. Every member takes part in every
/// exchange, with no rows if it has none.
class Dispatcher {
 public:
  Dispatcher(comm::Group group, kernels::Path path, PhaseClock& clock)
      : group_(std::move(group)), path_(path), clock_(clock) {}

  // Two segments. `dispatch` leaves a record in the flow, which `combine` consumes.
  nn::Backward dispatch(nn::Flow& flow) const;
  nn::Backward combine(nn::Flow& flow) const;

 private:
  using Counts = std::span<const std::int64_t>;
  at::Tensor exchange(const at::Tensor& rows, Counts sent, Counts received) const;
  /// Copies the rows that `index` names, and sends the copies out.
  at::Tensor spread(const at::Tensor& rows, const std::vector<std::int64_t>& index,
                    const routing::DispatchRecord& record) const;
  /// The transpose of `spread`: brings the copies back, and sums them into `count` rows.
  at::Tensor collect(const at::Tensor& copies, const std::vector<std::int64_t>& index, std::int64_t count,
                     const routing::DispatchRecord& record) const;

  comm::Group group_;
  kernels::Path path_;
  PhaseClock& clock_;
};

}  // namespace caravan::train
