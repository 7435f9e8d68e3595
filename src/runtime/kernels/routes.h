#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "placement/placement.h"
#include "runtime/kernels/path.h"
#include "runtime/kernels/permutation.h"

// The indices that take rows to their experts. They are int32, and stay on the rows' device. The twins are loops on
// the host.
namespace caravan::kernels {

/// A route is a row's claim on an expert's slot. The routing weights have the same shape.
struct Routes {
  /// Negative where there is none. A row names no slot twice.
  at::Tensor slots_RW;
  int slots = 0;
  /// How many routes each slot has, if the host knows.
  std::vector<std::int64_t> counts;

  bool defined() const { return slots_RW.defined(); }
};

/// Turns choices of experts into routes. An expert's copies take tokens in turn, and each member starts with another.
/// If experts are cut by their width into `slices`, on consecutive ranks, a choice becomes a route to each slice.
class SlotTable {
 public:
  SlotTable(const placement::Placement& placement, int member, int slices, at::Device device);

  /// A negative choice gets no route.
  Routes routes_of(Path path, const at::Tensor& choices) const;

 private:
  /// For each expert, the number of its copies and then their first slices' slots. Undefined if a slot's number is its
  /// expert's.
  at::Tensor table_;
  int member_;
  int slices_;
  int slots_each_;
  int slots_;
};

/// One hop of a dispatch, for routes to the slots of a whole group. With deduplication, the routes that share a row and
/// a next holder share one copy of the row.
struct Hop {
  Path path;
  /// For each member, who holds its rows after this hop.
  at::Tensor holders;
  bool deduplicate;

  struct Counts {
    /// The rows that each member gets in this hop, and those that it gets in the end.
    std::vector<std::int64_t> by_holder;
    std::vector<std::int64_t> by_member;
    /// Of routes.
    std::vector<std::int64_t> by_slot;
  };
  /// It waits for the device.
  Counts count(const Routes& routes) const;

  /// Sorts the copies by their next holder. There must be `copies` of them.
  Permutation sort(const Routes& routes, std::int64_t copies) const;
  /// The slots that each copy goes on to: as wide as the routes with deduplication, and otherwise one. After the `last`
  /// hop they are numbered within their member.
  at::Tensor slots_of_copies(const Routes& routes, const Permutation& copies, bool last) const;
};

}  // namespace caravan::kernels
