#pragma once

#include "cluster/collectives.h"
#include "estimate/problem.h"
#include "model/operations.h"
#include "schedule/phases.h"

namespace caravan::estimate {

/// What a run of operations costs one GPU for one micro-batch.
struct Cost {
  schedule::PhaseTimes forward;
  schedule::PhaseTimes backward;
  Bytes saved;
  /// The most that is needed at any one moment beyond what is saved.
  Bytes workspace;
  double dense_parameters = 0;
  double expert_parameters = 0;

  Cost& operator+=(const Cost& other);
};

/// Prices operations under one layout.
class Pricer {
 public:
  Pricer(const Problem& problem, const layout::Layout& layout);

  /// One layer, with the layout's recomputation.
  Cost layer(const model::Operations& operations) const;
  /// Operations that are never recomputed.
  Cost plain(const model::Operations& operations) const;
  /// The hidden states of one micro-batch.
  Bytes boundary() const;

 private:
  Cost price(const model::Operation& operation) const;
  Cost price(const model::Matmul& work, const model::Operation& operation) const;
  Cost price(const model::Attend& work, const model::Operation& operation) const;
  Cost price(const model::Scan& work, const model::Operation& operation) const;
  Cost price(const model::Stream& work, const model::Operation& operation) const;
  Cost price(const model::Exchange& work, const model::Operation& operation) const;
  Cost price(const model::Lookup& work, const model::Operation& operation) const;
  Cost price(const model::CrossEntropy& work, const model::Operation& operation) const;

  /// Of `width` values for each of the operation's rows.
  Bytes size(std::int64_t width, const model::Operation& operation) const;
  /// With every expert on the rank, fused experts need no gathered copy of their tokens.
  bool gathers_in_place() const { return problem_.software.framework.fused_experts && layout_.ep == 1; }

  const Problem& problem_;
  const cluster::Accelerator& device_;
  layout::Layout layout_;
  cluster::Fabric fabric_;
  cluster::Precision precision_;
  double tokens_;
};

}  // namespace caravan::estimate
