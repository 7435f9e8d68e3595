#pragma once

#include <cstdint>
#include <vector>

#include "cluster/cluster.h"
#include "model/operations.h"
#include "serving/engine.h"
#include "serving/formats.h"

// The memory and the time of one copy of a model that serves requests.
namespace caravan::serving {

/// How one copy of the model is spread. Under TP, `ep` divides `tp`, and what is left of that cuts each expert.
/// Without TP, each of `ep` ranks runs attention for requests of its own.
struct Replica {
  int tp = 1;
  int pp = 1;
  int ep = 1;

  int attention_ranks() const { return tp == 1 ? ep : 1; }
  int stage_gpus() const { return tp * attention_ranks(); }
  int gpus() const { return stage_gpus() * pp; }
  /// The parts of its batch, each of which makes its own steps.
  int lanes() const { return attention_ranks() * pp; }
};

/// Tokens that join a sequence which has `past` already, until it has `end`.
struct Span {
  std::int64_t past = 0;
  std::int64_t end = 1;

  double length() const { return static_cast<double>(end - past); }
};

/// The work of each rank of attention in one pass. Tokens are spread evenly over their spans.
struct Step {
  double decoding = 0;
  Span output;
  double prompt_tokens = 0;
  Span prompt;

  double tokens() const { return decoding + prompt_tokens; }
};

class ReplicaEstimator {
 public:
  /// The model and the cluster must outlive it.
  ReplicaEstimator(const model::Model& model, const cluster::Cluster& cluster, Engine engine, Formats formats);

  const model::Model& model() const { return model_; }
  const cluster::Cluster& cluster() const { return cluster_; }
  const Engine& engine() const { return engine_; }

  /// Whether `tp` divides the heads of every layer.
  bool suits(int tp) const;

  // On the fullest GPU; for `Replica{}`, the whole.
  Bytes weights(Replica replica) const;
  /// Of one request that holds `tokens`: keys and values, and the state of recurrent layers.
  Bytes cache(Replica replica, std::int64_t tokens) const;

  /// Through all stages.
  Seconds time(Replica replica, const Step& step) const;

 private:
  /// Of `figure(operation)` over all layers.
  template <typename Figure>
  auto sum_layers(Figure figure) const;
  double fullest_share(int pp) const;
  NumberFormat format_of(const model::Operation& operation) const;
  /// Of one copy of the operation, on one GPU.
  Bytes weights(const model::Operation& operation, Replica replica) const;

  /// Of the experts that the busiest GPU holds.
  struct Load {
    double rows;
    double touched;
  };
  Load load_of(const model::Operation& operation, Replica replica, double tokens) const;
  Seconds reading(Bytes traffic, double speed = 1) const;
  Seconds kernel(Seconds arithmetic, Seconds traffic) const;
  Seconds gemm_time(const model::Matmul& work, const model::Operation& operation, Replica replica, double tokens) const;
  Seconds attention_time(const model::CoreAttention& work, int tp, const Step& step) const;
  Seconds time(const model::Operation& operation, Replica replica, const Step& step) const;
  Seconds compute_time(Replica replica, const Step& step) const;
  Seconds all_reduce_time(Replica replica, double tokens) const;
  Seconds exchange_time(Replica replica, const Step& step) const;

  const model::Model& model_;
  const cluster::Cluster& cluster_;
  Engine engine_;
  Formats formats_;
  bool is_dense_;
  /// Each kind of layer, and how many there are of it.
  std::vector<std::pair<model::Operations, int>> layers_;
  model::Operations embedding_;
  model::Operations head_;
  cluster::Precision precision_;
  /// The cluster with no launches, no latency, and memory that is never in the way, since those are counted here.
  cluster::Cluster ideal_;
  /// The cluster as a kernel has it that writes to all peers at once.
  cluster::Cluster for_dispatch_;
  /// Of one request, over all recurrent layers.
  Bytes state_;
  /// Those that end in an all-reduce under TP.
  int split_blocks_ = 0;
};

}  // namespace caravan::serving
