#pragma once

#include "model/operations.h"

namespace caravan::model::blocks {

using Kind = MemoryBound::Kind;

/// Collects operations in the order in which they run. A returned reference lasts until the next one is added.
class OperationList {
 public:
  explicit OperationList(const Model& model) : model_(model) {}

  std::int64_t hidden() const { return model_.hidden; }
  std::int64_t residual_width() const { return model_.residual_width(); }
  std::size_t size() const { return list_.size(); }
  Operations take() { return std::move(list_); }

  template <typename Work>
  void add(std::string_view name, Work work) {
    list_.push_back({name, std::move(work)});
  }

  Matmul& linear(std::string_view name, std::int64_t in, std::vector<Projection> parts, Split split, bool bias = false);
  void norm(std::string_view name, std::int64_t width, std::int64_t parameters, bool split = false);
  /// The model's own kind of norm, over the hidden size.
  void hidden_norm(std::string_view name);
  /// Multiplies a value by a gate of the same width.
  void gate(std::string_view name, std::int64_t width, bool split);
  /// Biases and scales whose arithmetic a neighbouring operation absorbs.
  void weights(std::string_view name, std::int64_t parameters);
  /// Gives each expert a copy of the operations from `first` on.
  void route_from(std::size_t first, const Moe& moe);

 private:
  const Model& model_;
  Operations list_;
};

// The work of each block, between its norm and its residual.
void append(OperationList& list, const Attention& block);
void append(OperationList& list, const LatentAttention& block);
void append(OperationList& list, const CompressedAttention& block);
void append(OperationList& list, const DeltaNet& block);
void append(OperationList& list, const Mamba& block);
void append(OperationList& list, const Mlp& block);
void append(OperationList& list, const Moe& block);
void append(OperationList& list, const LayerInput& block);
/// With its residual.
void append(OperationList& list, const NgramEmbedding& block);

}  // namespace caravan::model::blocks
