#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "estimate/inventory.h"

// The memory and the time of one copy of a model that serves requests.
namespace caravan::serving {

/// How weights or cached values are stored.
enum class NumberFormat { Bf16, Fp16, Fp8, Int8, Fp4, Int4 };
constexpr auto names(NumberFormat /*tag*/) {
  return std::to_array<std::string_view>({"bf16", "fp16", "fp8", "int8", "fp4", "int4"});
}

struct Formats {
  /// Of the layers' matrices. Embeddings, routers and norms stay in 16 bits.
  NumberFormat weights = NumberFormat::Bf16;
  NumberFormat cache = NumberFormat::Bf16;
};

/// How one copy of the model is spread. Experts are cut as dense layers are.
struct Replica {
  int tp = 1;
  int pp = 1;

  int gpus() const { return tp * pp; }
};

class ReplicaEstimator {
 public:
  /// The model and the cluster must outlive it.
  ReplicaEstimator(const model::Model& model, const cluster::Cluster& cluster, Formats formats);

  /// Whether `tp` divides the heads of every layer.
  bool suits(int tp) const;

  // On the fullest GPU; for `Replica{}`, the whole.
  Bytes weights(Replica replica) const;
  /// Of one request that holds `tokens`: keys and values, and the state of recurrent layers.
  Bytes cache(Replica replica, std::int64_t tokens) const;

  /// One prompt, through all stages.
  Seconds prefill(Replica replica, std::int64_t prompt) const;
  /// One more token for each of `batch` requests, on average while they grow from `prompt` to `context` tokens.
  Seconds decode(Replica replica, int batch, std::int64_t prompt, std::int64_t context) const;

 private:
  /// Each sequence has `past` tokens, and gains `fresh` in this pass; over all such passes it reaches `end`.
  struct Pass {
    Replica replica;
    double sequences = 1;
    std::int64_t past = 0;
    std::int64_t fresh = 1;
    std::int64_t end = 1;

    double tokens() const { return sequences * static_cast<double>(fresh); }
  };

  /// Of `figure(operation)` over all layers.
  template <typename Figure>
  auto sum_layers(Figure figure) const;
  double fullest_share(int pp) const;
  /// Of one copy of the operation, on one GPU.
  Bytes weights(const model::Operation& operation, int tp) const;

  Seconds time(const Pass& pass) const;
  Seconds time(const model::Operation& operation, const Pass& pass) const;
  Seconds gemm_time(const model::Matmul& work, const model::Operation& operation, const Pass& pass) const;
  Seconds attention_time(const model::CoreAttention& work, const model::Operation& operation, const Pass& pass) const;

  const model::Model& model_;
  const cluster::Cluster& cluster_;
  Formats formats_;
  estimate::Inventory inventory_;
  cluster::Precision precision_;
  /// The accelerator with its memory never in the way, since its own times take weights to be as wide as inputs.
  cluster::Accelerator arithmetic_;
  /// Of one request, over all recurrent layers.
  Bytes state_;
};

}  // namespace caravan::serving
