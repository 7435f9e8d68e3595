#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "serving/replica_estimator.h"

// How many GPUs serve a stream of equal requests, under continuous batching.
namespace caravan::serving {

/// The share of a GPU's memory for weights and cache; the rest is for activations and the runtime.
inline constexpr double kServingMemoryShare = 0.9;

struct Requests {
  /// In tokens; each at least 1.
  std::int64_t prompt = 1;
  std::int64_t output = 1;
  Formats formats;
  /// Latency targets, for the mean.
  std::optional<Seconds> first_token;
  std::optional<Seconds> per_token;
  /// The load, as requests in flight or as requests in a second. Without either, one replica is kept full.
  std::optional<int> concurrency;
  std::optional<double> rate;
  /// The most requests in flight on one replica.
  int max_batch = 256;

  std::int64_t context() const { return prompt + output; }
};

/// How many tokens of a request are output, unless that is given.
constexpr std::int64_t default_output(std::int64_t context) { return std::min<std::int64_t>(512, context / 2); }

/// One replica, with `batch` requests in flight.
struct Service {
  int batch = 1;
  Seconds first_token;
  /// With the pauses for other requests' prompts.
  Seconds per_token;
  Seconds latency;

  double requests_per_s() const { return batch / latency.value(); }
};

Service serve(const ReplicaEstimator& estimator, Replica replica, const Requests& requests, int batch);

struct Deployment {
  Replica replica;
  /// Why it cannot serve; empty if it can. It is then estimated with one request.
  std::string obstacle;
  std::int64_t replicas = 1;
  /// The most requests that one replica has room for.
  std::int64_t room = 0;
  Service service;
  /// Of all replicas.
  double requests_per_s = 0;

  bool serves() const { return obstacle.empty(); }
  std::int64_t gpus() const { return replicas * replica.gpus(); }
  double requests_per_gpu_second() const { return requests_per_s / static_cast<double>(gpus()); }
};

/// Powers of two: tensor parallelism as far as the heads and the fast links allow, and then stages.
std::vector<Replica> candidate_replicas(const ReplicaEstimator& estimator, const model::Model& model,
                                        const cluster::Cluster& cluster);

/// One for each replica. Those that serve come first: under a load the fewest GPUs, and otherwise the cheapest request.
std::vector<Deployment> rank_deployments(const ReplicaEstimator& estimator, const cluster::Cluster& cluster,
                                         const Requests& requests, const std::vector<Replica>& replicas);

/// Of the best deployment; nothing if none fits and meets the targets.
std::optional<double> requests_per_gpu_second(const model::Model& model, const cluster::Cluster& cluster,
                                              const Requests& requests);

}  // namespace caravan::serving
