#pragma once

#include "cluster/collectives.h"
#include "estimate/cost.h"
#include "estimate/problem.h"
#include "layout/grid.h"
#include "model/operations.h"

namespace caravan::estimate {

/// The busiest expert rank's routed tokens over the mean: what the user said, or what the routing makes likely.
double routing_skew(const Problem& problem, const layout::Layout& layout);
double worst_routing_skew(const model::Model& model, const layout::Layout& layout);

/// Whether the loss works through a few tokens at a time. Split over ranks, it cannot: each chunk would need their sum.
inline bool chunks_loss(const Problem& problem, const layout::Layout& layout) {
  return problem.software.framework.design.loss_chunk_tokens_on(problem.cluster.accelerator.kind) > 0 && layout.tp == 1;
}

/// Whether the layout runs under autocast, which takes more memory than a model that is in 16 bits throughout.
inline bool autocasts(const Problem& problem, const layout::Layout& layout) {
  return problem.software.framework.design.autocasts && layout.zero == 0 &&
         problem.software.precision != cluster::Precision::Fp32;
}

/// Whether the prediction for this layout takes tokens to be deduplicated.
bool deduplicates(const Problem& problem, const layout::Layout& layout);

/// Estimates single operations under one layout. Of the layout it uses only the degrees and the micro-batch.
class OperationEstimator {
 public:
  OperationEstimator(const Problem& problem, const layout::Layout& layout, bool under_autocast = false);

  /// `input_gathered` says that an earlier GEMM has gathered the same input over the tensor-parallel ranks.
  Cost cost_of(const model::Operation& operation, bool input_gathered = false) const;

  /// Whether a token travels once to a node or rank that has several of its experts.
  bool deduplicates(const model::Exchange& work, const model::Operation& operation) const;

  /// Of `width` values for each of an operation's rows. `split` says that tensor parallelism cuts the width.
  Bytes size(std::int64_t width, const model::Operation& operation, bool split) const;
  /// What a GEMM saves of its input, if it needs it.
  Bytes saved_input(Bytes input) const;
  /// The hidden states of one micro-batch between two layers.
  Bytes boundary() const { return size(problem_.model.residual_width(), {}, false) * widening_; }
  bool splits_tensors() const { return layout_.tp > 1; }
  bool splits_experts() const { return layout_.ep > 1; }
  /// The keys and values of other context-parallel ranks that attention saves.
  Bytes gathered_keys(const model::CoreAttention& work, const model::Operation& operation) const;

 private:
  Cost cost_of(const model::Matmul& work, const model::Operation& operation, bool input_gathered) const;
  Cost cost_of(const model::CoreAttention& work, const model::Operation& operation) const;
  Cost cost_of(const model::Scan& work, const model::Operation& operation) const;
  Cost cost_of(const model::MemoryBound& work, const model::Operation& operation) const;
  Cost cost_of(const model::Exchange& work, const model::Operation& operation) const;
  Cost cost_of(const model::Lookup& work, const model::Operation& operation) const;
  Cost cost_of(const model::CrossEntropy& work, const model::Operation& operation) const;

  /// Of all expert-parallel ranks together, before any is copied.
  Bytes all_tokens(const model::Exchange& work, const model::Operation& operation) const;
  Seconds all_to_all(const model::Exchange& work, const model::Operation& operation, bool deduplicated) const;

  /// The share of the routed tokens of this width that exist as copies. Caravan's experts read shared ones in place.
  double copied_share(std::int64_t width, const model::Operation& operation) const;

  /// This GPU's part of a GEMM, forward.
  cluster::GemmShape local_shape(const model::Matmul& work, const model::Operation& operation) const;
  Bytes input_to_save(const model::Matmul& work, const model::Operation& operation, Bytes input) const;
  /// Returns how many of the GEMM's projections have one.
  int add_adapters(const model::Matmul& work, const model::Operation& operation, Cost& cost,
                   LocalParameters& local) const;
  void add_casts(Bytes input, Bytes output, double recipe_passes, Cost& cost) const;
  void add_expert_bias(Bytes output, bool quantized, Cost& cost) const;
  void add_autocast_copies(const model::Matmul& work, int adapters, Bytes input, Cost& cost) const;
  bool gathers_input_again() const {
    return !design_.saves_gathered_inputs || (design_.overlapped_gemms_regather && overlaps_tensor_);
  }
  Bytes keys_and_values(const model::CoreAttention& work, const model::Operation& operation) const;
  /// What the operation saves, as a multiple of what a fused kernel does.
  double saved_multiple(const model::MemoryBound& work) const;
  void add_tensor_collectives(const model::Matmul& work, bool input_gathered, Cost& cost) const;
  Cost eager_attention(const model::CoreAttention& work) const;
  void add_context_parallelism(Bytes keys_and_values, Bytes queries_and_outputs, Cost& cost) const;
  Cost scan_in_fp32(Flops flops, Bytes operands) const;
  Cost copy_routed_tokens(const model::MemoryBound& work, const model::Operation& operation) const;

  /// At the rate of the arithmetic that the software uses.
  Seconds gemm_time(const cluster::GemmShape& shape, cluster::Precision precision) const {
    return device_.gemm_time(shape, precision) * slowdown_;
  }

  Seconds memory_time(Bytes traffic, double passes) const { return device_.memory_time(traffic * passes); }
  /// Parameters that are trained, or under LoRA frozen.
  LocalParameters local_parameters(double parameters) const;
  /// Caravan's experts read their tokens in place only in fp32 on a CPU.
  bool copies_routed_tokens() const {
    return design_.fused_experts && (own_gpu_kernels_ || precision_ != cluster::Precision::Fp32);
  }
  /// With every expert on the rank, fused experts save no gathered copy of their tokens.
  bool gathers_in_place() const { return design_.fused_experts && layout_.ep * layout_.etp == 1; }

  const Problem& problem_;
  const cluster::Accelerator& device_;
  const framework::Software& software_;
  const framework::Design& design_;
  framework::Speed speed_;
  framework::Footprint footprint_;
  layout::Layout layout_;
  layout::Grid grid_;
  cluster::Fabric fabric_;
  cluster::Precision precision_;
  Bytes value_;
  /// Of one micro-batch, on one context-parallel rank.
  double tokens_;
  double skew_;
  framework::Dispatch dispatch_;
  framework::Dispatcher dispatcher_;
  bool overlaps_tensor_;
  bool own_gpu_kernels_;
  /// The listed peak over the one that the software can reach.
  double slowdown_;
  bool under_autocast_;
  /// Under autocast, trained weights are in fp32, and so are the hidden states and all that routed experts compute.
  double widening_;
};

}  // namespace caravan::estimate
