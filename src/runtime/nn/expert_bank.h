#pragma once

#include <array>

#include "placement/placement.h"
#include "runtime/nn/layers.h"

namespace caravan::nn {

/// The matrices of some gated feed-forward networks, in the order of the stacks that the kernel reads.
struct GatedPieces {
  /// `names` are those of the gate, the up and the down projection. Tensor parallelism cuts the width.
  void add(const std::string& prefix, const model::GatedNames& names, std::int64_t hidden, std::int64_t width,
           Share share);
  /// Declares both stacks, with room for `redundant` more experts.
  std::array<Parameter*, 2> declare(Parameters& parameters, Sharing sharing, int redundant = 0) const;

  std::vector<Piece> gate_up;
  std::vector<Piece> down;
};

/// One layer's experts on this rank, and where the others are.
class ExpertBank {
 public:
  ExpertBank(const Context& context, int layer, const model::Moe& block);

  int layer() const { return layer_; }
  /// This rank's position in the expert group.
  int member() const { return member_; }
  const placement::Placement& placement() const { return placement_; }
  const kernels::SlotTable& slot_table() const { return slot_table_; }
  /// The gate and up projections, and the down projections: one matrix for each slot.
  const std::array<Parameter*, 2>& stacks() const { return stacks_; }
  /// Added to the scores only for choosing experts. Null if the router has none.
  const Parameter* bias() const { return bias_; }

  /// Renames the slots. Moving their values is up to the caller.
  void place(placement::Placement placement);

 private:
  GatedPieces owned_pieces() const;

  int layer_;
  int member_;
  Share slice_;
  std::int64_t hidden_;
  std::int64_t width_;
  model::TensorNames names_;
  at::Device device_;
  placement::Placement placement_;
  kernels::SlotTable slot_table_;
  std::array<Parameter*, 2> stacks_;
  const Parameter* bias_ = nullptr;
};

}  // namespace caravan::nn
