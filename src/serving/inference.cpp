#include "serving/inference.h"

#include <fmt/core.h>

#include <cmath>
#include <tuple>

#include "base/math.h"
#include "base/text.h"

namespace caravan::serving {
namespace {

/// The largest count from 1 to `most` that is `good`, or else 1. None above a bad one is good.
template <typename Good>
int last_good(int most, Good good) {
  int low = 1;
  while (low < most) {
    const int middle = (low + most + 1) / 2;
    if (good(middle)) {
      low = middle;
    } else {
      most = middle - 1;
    }
  }
  return low;
}

std::string missed_target(const Service& service, const Requests& requests) {
  if (requests.first_token && service.first_token > *requests.first_token)
    return fmt::format("the first token takes {}", to_string(service.first_token));
  if (requests.per_token && service.per_token > *requests.per_token)
    return fmt::format("each token takes {}", to_string(service.per_token));
  return "";
}

Deployment deploy(const ReplicaEstimator& estimator, const cluster::Cluster& cluster, const Requests& requests,
                  Replica replica) {
  const auto with = [&](int batch) { return serve(estimator, replica, requests, batch); };
  const Bytes usable = kServingMemoryShare * cluster.accelerator.memory;
  const Bytes weights = estimator.weights(replica);
  const Bytes cache = std::max(estimator.cache(replica, requests.context()), Bytes(1));
  Deployment result{.replica = replica,
                    .room = static_cast<std::int64_t>(std::clamp((usable - weights) / cache, 0.0, 1e15)),
                    .service = with(1)};
  result.obstacle = result.room > 0
                        ? missed_target(result.service, requests)
                        : fmt::format("one request needs {} of {}", to_string(weights + cache), to_string(usable));
  if (!result.serves()) return result;

  int batch = last_good(static_cast<int>(std::min<std::int64_t>(result.room, requests.max_batch)),
                        [&](int count) { return missed_target(with(count), requests).empty(); });
  // A request beyond a whole round of the stages lengthens every stage's step, and may lose more than it adds.
  if (const int even = batch - batch % replica.pp;
      !requests.concurrency && even > 0 && with(even).requests_per_s() > with(batch).requests_per_s())
    batch = even;
  if (requests.concurrency) {
    result.replicas = ceil_div(*requests.concurrency, batch);
    batch = ceil_div(*requests.concurrency, static_cast<int>(result.replicas));
  } else if (requests.rate) {
    result.replicas = std::llround(std::clamp(std::ceil(*requests.rate / with(batch).requests_per_s()), 1.0, 1e12));
    const double each = *requests.rate / static_cast<double>(result.replicas);
    batch = last_good(batch, [&](int count) { return with(count - 1).requests_per_s() < each; });
  }
  result.service = with(batch);
  const double in_flight = requests.concurrency ? *requests.concurrency : batch * static_cast<double>(result.replicas);
  result.requests_per_s = requests.rate.value_or(in_flight / result.service.latency.value());
  if (cluster.gpus > 0 && result.gpus() > cluster.gpus)
    result.obstacle = fmt::format("it needs {}, but the cluster has {}", counted(result.gpus(), "GPU"), cluster.gpus);
  return result;
}

}  // namespace

Service serve(const ReplicaEstimator& estimator, Replica replica, const Requests& requests, int batch) {
  // Each stage works on its own part of the batch.
  const Seconds step = estimator.decode(replica, ceil_div(batch, replica.pp), requests.prompt, requests.context());
  const Seconds prefill = estimator.prefill(replica, requests.prompt);
  // In the life of a request, every other place in the batch takes one new prompt.
  const auto output = static_cast<double>(requests.output);
  const Seconds per_token = step + (batch - 1) * prefill / replica.pp / output;
  // A new request waits for half a step, on average.
  return {.batch = batch,
          .first_token = prefill + (batch > 1 ? step / 2 : Seconds(0)),
          .per_token = per_token,
          .latency = prefill + output * per_token};
}

std::vector<Replica> candidate_replicas(const ReplicaEstimator& estimator, const model::Model& model,
                                        const cluster::Cluster& cluster) {
  constexpr int kMostStages = 16;
  const int most = cluster.gpus > 0 ? cluster.gpus : cluster::kMaxGpus;
  int near = cluster.gpus_per_node;
  for (const cluster::Link& link : cluster.links) {
    if (link.kind != cluster::LinkKind::Network) near = std::max(near, link.span);
  }
  std::vector<Replica> replicas;
  for (int tp = 1; tp <= std::min(near, most) && estimator.suits(tp); tp *= 2) replicas.push_back({tp});
  const int tp = replicas.back().tp;
  for (int pp = 2; pp <= std::min({kMostStages, model.layer_count(), most / tp}); pp *= 2) replicas.push_back({tp, pp});
  return replicas;
}

std::vector<Deployment> rank_deployments(const ReplicaEstimator& estimator, const cluster::Cluster& cluster,
                                         const Requests& requests, const std::vector<Replica>& replicas) {
  std::vector<Deployment> all;
  all.reserve(replicas.size());
  for (const Replica replica : replicas) all.push_back(deploy(estimator, cluster, requests, replica));
  const bool loaded = requests.concurrency || requests.rate;
  std::ranges::stable_sort(all, {}, [&](const Deployment& one) {
    if (!one.serves()) return std::tuple(true, 0.0, Seconds(0));
    return std::tuple(false, loaded ? static_cast<double>(one.gpus()) : -one.requests_per_gpu_second(),
                      one.service.latency);
  });
  return all;
}

std::optional<double> requests_per_gpu_second(const model::Model& model, const cluster::Cluster& cluster,
                                              const Requests& requests) {
  const ReplicaEstimator estimator(model, cluster, requests.formats);
  const Deployment best =
      rank_deployments(estimator, cluster, requests, candidate_replicas(estimator, model, cluster)).front();
  return best.serves() ? std::optional(best.requests_per_gpu_second()) : std::nullopt;
}

}  // namespace caravan::serving
