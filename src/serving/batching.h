#pragma once

#include <algorithm>
#include <optional>

#include "serving/replica_estimator.h"

// What a stream of equal requests meets on one replica, under continuous batching.
namespace caravan::serving {

struct Requests {
  /// In tokens; each at least 1.
  std::int64_t prompt = 1;
  std::int64_t output = 1;
  /// The share of a prompt that is found in the cache.
  double reused = 0;
  /// Latency targets, for the mean.
  std::optional<Seconds> first_token;
  std::optional<Seconds> per_token;
  /// The load, as requests in flight or as requests in a second. Without either, one replica is kept full.
  std::optional<int> concurrency;
  std::optional<double> rate;
  /// The most requests in flight on one replica.
  std::optional<int> max_batch;

  std::int64_t context() const { return prompt + output; }
  /// What is computed of a prompt.
  Span fresh() const {
    return {std::min(prompt - 1, static_cast<std::int64_t>(reused * static_cast<double>(prompt))), prompt};
  }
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

/// The replica works on the prompts too.
Service serve(const ReplicaEstimator& estimator, Replica replica, const Requests& requests, int batch);
/// Other replicas do, and so give the first token.
Service decode(const ReplicaEstimator& estimator, Replica replica, const Requests& requests, int batch,
               Seconds first_token);

/// A pool that was always busy would have a queue without end.
inline constexpr double kPoolBusy = 0.9;

/// One replica that works on prompts alone.
struct Prefill {
  Replica replica;
  /// With the transfer of the cache.
  Seconds first_token;
  /// With its steps full.
  double requests_per_s = 0;
};

Prefill prefill(const ReplicaEstimator& estimator, Replica replica, const Requests& requests);

}  // namespace caravan::serving
