#pragma once

#include <string>
#include <vector>

#include "serving/batching.h"

// How many GPUs serve a stream of equal requests, and in replicas of what shape.
namespace caravan::serving {

/// The share of a GPU's memory for weights and cache; the rest is for activations and the runtime.
inline constexpr double kServingMemoryShare = 0.9;
/// For each rank of attention.
inline constexpr int kDefaultMaxBatch = 256;

struct PrefillPool : Prefill {
  std::int64_t replicas = 1;

  std::int64_t gpus() const { return replicas * replica.gpus(); }
};

struct Deployment {
  Replica replica;
  /// Why it cannot serve; empty if it can. It is then estimated with one request.
  std::string obstacle;
  std::int64_t replicas = 1;
  /// The most requests that one replica has room for, and that it may take.
  std::int64_t room = 0;
  int max_batch = 1;
  Service service;
  /// If it has one, its own replicas only decode.
  std::optional<PrefillPool> pool;
  /// Of all replicas.
  double requests_per_s = 0;

  bool serves() const { return obstacle.empty(); }
  std::int64_t gpus() const { return replicas * replica.gpus() + (pool ? pool->gpus() : 0); }
  double requests_per_gpu_second() const { return requests_per_s / static_cast<double>(gpus()); }
  /// With another batch.
  Service with(const ReplicaEstimator& estimator, const Requests& requests, int batch) const;
};

/// Powers of two: tensor parallelism as far as the heads and the fast links allow, and then stages; and for an MoE,
/// data-parallel attention with the experts spread.
std::vector<Replica> candidate_replicas(const ReplicaEstimator& estimator);

/// One for each replica. Those that serve come first: under a load the fewest GPUs, and otherwise the cheapest request.
/// With `for_prompts`, each has a pool of the best of those.
std::vector<Deployment> rank_deployments(const ReplicaEstimator& estimator, const Requests& requests,
                                         const std::vector<Replica>& replicas,
                                         const std::vector<Replica>& for_prompts = {});

/// Under the default engine; nothing if none fits and meets the targets.
std::optional<Deployment> best_deployment(const model::Model& model, const cluster::Cluster& cluster,
                                          const Requests& requests, Formats formats = {});

}  // namespace caravan::serving
