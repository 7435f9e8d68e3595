#include "serving/deployment.h"

#include <fmt/core.h>

#include <cmath>
#include <tuple>

#include "base/math.h"
#include "base/text.h"

namespace caravan::serving {
namespace {

/// A larger deployment must be this much cheaper to be preferred.
constexpr double kWorthMoreGpus = 1.03;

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

std::int64_t replicas_for(double wanted, double each) {
  return std::llround(std::clamp(std::ceil(wanted / each), 1.0, 1e12));
}

Bytes usable_memory(const ReplicaEstimator& estimator) {
  return kServingMemoryShare * estimator.cluster().accelerator.memory;
}

/// Those that fit and meet the target; or else the quickest that fits, to say by how much it misses.
std::vector<Prefill> able_to_prefill(const ReplicaEstimator& estimator, const Requests& requests,
                                     const std::vector<Replica>& replicas) {
  std::vector<Prefill> able;
  for (const Replica replica : replicas) {
    if (estimator.weights(replica) + estimator.cache(replica, requests.prompt) <= usable_memory(estimator))
      able.push_back(prefill(estimator, replica, requests));
  }
  if (able.empty() || !requests.first_token) return able;
  const Seconds most = std::max(*requests.first_token, std::ranges::min(able, {}, &Prefill::first_token).first_token);
  std::erase_if(able, [&](const Prefill& one) { return one.first_token > most; });
  return able;
}

/// The largest batch that fits and meets the targets.
int fullest_batch(const ReplicaEstimator& estimator, const Requests& requests, const Deployment& deployment) {
  const auto with = [&](int batch) { return deployment.with(estimator, requests, batch); };
  const int batch =
      last_good(deployment.max_batch, [&](int count) { return missed_target(with(count), requests).empty(); });
  // A request beyond a whole round of the lanes lengthens every lane's step, and may lose more than it adds.
  const int even = batch - batch % deployment.replica.lanes();
  return !requests.concurrency && even > 0 && with(even).requests_per_s() > with(batch).requests_per_s() ? even : batch;
}

void meet_load(const ReplicaEstimator& estimator, const Requests& requests, Deployment& result) {
  const auto with = [&](int batch) { return result.with(estimator, requests, batch); };
  int batch = fullest_batch(estimator, requests, result);
  if (requests.concurrency) {
    result.replicas = ceil_div(*requests.concurrency, batch);
    batch = ceil_div(*requests.concurrency, static_cast<int>(result.replicas));
  } else if (requests.rate) {
    result.replicas = replicas_for(*requests.rate, with(batch).requests_per_s());
    const double each = *requests.rate / static_cast<double>(result.replicas);
    batch = last_good(batch, [&](int count) { return with(count - 1).requests_per_s() < each; });
  }
  result.service = with(batch);
  const double in_flight = requests.concurrency ? *requests.concurrency : batch * static_cast<double>(result.replicas);
  result.requests_per_s = requests.rate.value_or(in_flight / result.service.latency.value());
}

bool fits_cluster(const Deployment& deployment, const cluster::Cluster& cluster) {
  return cluster.gpus == 0 || deployment.gpus() <= cluster.gpus;
}

/// Without a load, it also takes as many replicas as keep the pool's own busy.
void size_pool(const Requests& requests, const cluster::Cluster& cluster, Deployment& result) {
  constexpr int kMostReplicas = 16;
  const auto sized = [one = result](int times) {
    Deployment more = one;
    more.replicas *= times;
    more.requests_per_s *= times;
    more.pool->replicas = replicas_for(more.requests_per_s, kPoolBusy * more.pool->requests_per_s);
    return more;
  };
  result = sized(1);
  for (int times = 2; times <= kMostReplicas && !requests.concurrency && !requests.rate; ++times) {
    const Deployment more = sized(times);
    if (fits_cluster(more, cluster) &&
        more.requests_per_gpu_second() > kWorthMoreGpus * result.requests_per_gpu_second())
      result = more;
  }
}

Deployment deploy(const ReplicaEstimator& estimator, const Requests& requests, Replica replica,
                  const std::optional<Prefill>& for_prompts) {
  const cluster::Cluster& cluster = estimator.cluster();
  const Bytes usable = usable_memory(estimator);
  const Bytes weights = estimator.weights(replica);
  const Bytes cache = std::max(estimator.cache(replica, requests.context()), Bytes(1));
  const int ranks = replica.attention_ranks();
  Deployment result{.replica = replica,
                    .room = ranks * static_cast<std::int64_t>(std::clamp((usable - weights) / cache, 0.0, 1e12))};
  result.max_batch =
      static_cast<int>(std::min<std::int64_t>(result.room, requests.max_batch.value_or(kDefaultMaxBatch * ranks)));
  if (for_prompts) result.pool = {*for_prompts};
  result.service = result.with(estimator, requests, 1);
  result.obstacle = result.room > 0
                        ? missed_target(result.service, requests)
                        : fmt::format("one request needs {} of {}", to_string(weights + cache), to_string(usable));
  if (!result.serves()) return result;
  meet_load(estimator, requests, result);
  if (for_prompts) size_pool(requests, cluster, result);
  if (!fits_cluster(result, cluster))
    result.obstacle = fmt::format("it needs {}, but the cluster has {}", counted(result.gpus(), "GPU"), cluster.gpus);
  return result;
}

void rank(std::vector<Deployment>& all, const Requests& requests) {
  const bool loaded = requests.concurrency || requests.rate;
  std::ranges::stable_sort(all, {}, [&](const Deployment& one) {
    if (!one.serves()) return std::tuple(true, 0.0, Seconds(0));
    return std::tuple(false, loaded ? static_cast<double>(one.gpus()) : -one.requests_per_gpu_second(),
                      one.service.latency);
  });
}

}  // namespace

Service Deployment::with(const ReplicaEstimator& estimator, const Requests& requests, int batch) const {
  return pool ? decode(estimator, replica, requests, batch, pool->first_token)
              : serve(estimator, replica, requests, batch);
}

std::vector<Replica> candidate_replicas(const ReplicaEstimator& estimator) {
  constexpr int kMostStages = 16;
  const cluster::Cluster& cluster = estimator.cluster();
  const model::Model& model = estimator.model();
  const int most = cluster.gpus > 0 ? cluster.gpus : cluster::kMaxGpus;
  int near = cluster.gpus_per_node;
  for (const cluster::Link& link : cluster.links) {
    if (link.kind != cluster::LinkKind::Network) near = std::max(near, link.span);
  }
  std::vector<Replica> replicas;
  for (int tp = 1; tp <= std::min(near, most) && estimator.suits(tp); tp *= 2) replicas.push_back({tp});
  const int tp = replicas.back().tp;
  for (int pp = 2; pp <= std::min({kMostStages, model.layer_count(), most / tp}); pp *= 2) replicas.push_back({tp, pp});
  for (int ep = 2; ep <= std::min(model.experts(), most); ep *= 2) replicas.push_back({.ep = ep});
  return replicas;
}

std::vector<Deployment> rank_deployments(const ReplicaEstimator& estimator, const Requests& requests,
                                         const std::vector<Replica>& replicas,
                                         const std::vector<Replica>& for_prompts) {
  const std::vector<Prefill> able = able_to_prefill(estimator, requests, for_prompts);
  std::vector<Deployment> all;
  for (const Replica replica : replicas) {
    std::vector<Deployment> ways;
    ways.reserve(able.size());
    for (const Prefill& one : able) ways.push_back(deploy(estimator, requests, replica, one));
    rank(ways, requests);
    all.push_back(ways.empty() ? deploy(estimator, requests, replica, std::nullopt) : ways.front());
    if (able.empty() && !for_prompts.empty()) all.back().obstacle = "no replica for prompts has room for one";
  }
  rank(all, requests);
  return all;
}

std::optional<Deployment> best_deployment(const model::Model& model, const cluster::Cluster& cluster,
                                          const Requests& requests, Formats formats) {
  const ReplicaEstimator estimator(model, cluster, load_engine(kDefaultEngine, cluster.accelerator), formats);
  Deployment best = rank_deployments(estimator, requests, candidate_replicas(estimator)).front();
  return best.serves() ? std::optional(std::move(best)) : std::nullopt;
}

}  // namespace caravan::serving
