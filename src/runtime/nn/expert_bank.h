#pragma once

#include <map>

#include "placement/placement.h"
#include "runtime/nn/expert_pieces.h"
#include "runtime/nn/layers.h"

namespace caravan::nn {

using Stacks = std::map<Stack, Parameter*>;

/// One layer's experts on this rank, and where the others are.
class ExpertBank {
 public:
  ExpertBank(const Context& context, int layer, const model::Moe& block);

  int layer() const { return layer_; }
  /// This rank's position in the expert group.
  int member() const { return member_; }
  const placement::Placement& placement() const { return placement_; }
  const kernels::SlotTable& slot_table() const { return slot_table_; }
  const Stacks& stacks() const { return stacks_; }
  /// Added to the scores only for choosing experts. Null if the router has none.
  const Parameter* bias() const { return bias_; }

  /// Renames the slots. Moving their values is up to the caller.
  void place(placement::Placement placement);

 private:
  std::vector<Piece> owned_pieces(Stack stack) const;

  int layer_;
  int member_;
  ExpertPieces pieces_;
  at::Device device_;
  placement::Placement placement_;
  kernels::SlotTable slot_table_;
  Stacks stacks_;
  const Parameter* bias_ = nullptr;
};

}  // namespace caravan::nn
