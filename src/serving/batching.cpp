#include "serving/batching.h"

#include <cmath>

#include "base/math.h"
#include "cluster/collectives.h"

namespace caravan::serving {
namespace {

Seconds step_time(const ReplicaEstimator& estimator, Replica replica, const Requests& requests, double decoding,
                  double prompt_tokens = 0) {
  if (decoding + prompt_tokens == 0) return {};
  return estimator.time(replica, {decoding, {requests.prompt, requests.context()}, prompt_tokens, requests.fresh()});
}

}  // namespace

Service serve(const ReplicaEstimator& estimator, Replica replica, const Requests& requests, int batch) {
  const Engine& engine = estimator.engine();
  const auto step = [&](double decoding, double prompt_tokens = 0) {
    return step_time(estimator, replica, requests, decoding, prompt_tokens);
  };
  const auto output = static_cast<double>(requests.output);
  const double prompt = requests.fresh().length();
  const double in_lane = ceil_div(batch, replica.lanes());
  // No more can decode than a chunk in every step keeps supplied. The others wait.
  const double supplied = std::max(1.0, engine.prefill_chunk * output / prompt);
  const double decoding = engine.mixes_prefill ? std::min(in_lane, supplied) : in_lane;
  const double riding = engine.mixes_prefill ? decoding - 1 : 0;
  const double chunk = std::min(engine.prefill_chunk, prompt * std::max(1.0, decoding / output));

  const Seconds plain = step(decoding);
  const Seconds mixed = step(riding, chunk);
  const Seconds each_prompt = std::max(Seconds(0), mixed - step(riding)) * (prompt / chunk);
  // In the life of a request, every other place in the batch takes one new prompt. Ranks of attention take theirs in
  // the same steps, and a pipeline is held up for one stage of it.
  const double others = std::min<double>(decoding * replica.pp, batch) - 1;
  Seconds pauses = others / replica.pp * each_prompt;
  const Seconds life = output * plain + pauses + each_prompt;

  Seconds wait;
  if (requests.rate) {
    // Arrivals at random, as in an M/D/1 queue.
    const double busy = pauses / life;
    wait = std::min(pauses, each_prompt / replica.pp * (busy / (1 - busy))) / 2;
  } else {
    wait = engine.together * pauses / 2;
  }
  pauses -= wait;
  wait += (in_lane / decoding - 1) * life + (batch > 1 ? plain / 2 : Seconds(0));
  const Seconds first_token = engine.request + wait + std::max(1.0, prompt / chunk) * mixed;
  const Seconds per_token = plain + pauses / output;
  return {batch, first_token, per_token, first_token + output * per_token};
}

Service decode(const ReplicaEstimator& estimator, Replica replica, const Requests& requests, int batch,
               Seconds first_token) {
  const Seconds step = step_time(estimator, replica, requests, ceil_div(batch, replica.lanes()));
  return {batch, first_token, step, first_token + static_cast<double>(requests.output) * step};
}

Prefill prefill(const ReplicaEstimator& estimator, Replica replica, const Requests& requests) {
  const Engine& engine = estimator.engine();
  const cluster::Cluster& cluster = estimator.cluster();
  const double steps = requests.fresh().length() / engine.prefill_chunk;
  const Seconds step = step_time(estimator, replica, requests, 0, engine.prefill_chunk);
  // Each GPU sends its part of the cache to another node, beside the next step.
  const int far = cluster.gpus > 0 ? cluster.gpus - 1 : std::max(cluster.gpus_per_node, replica.gpus());
  const Seconds transfer = cluster::Fabric(cluster, far + 1).send(0, far, estimator.cache(replica, requests.prompt));
  const Seconds each = std::max(steps * step / replica.pp, transfer);
  const double capacity = replica.attention_ranks() / each.value();
  const double busy =
      requests.rate ? *requests.rate / capacity / std::ceil(*requests.rate / capacity / kPoolBusy) : kPoolBusy;
  // A prompt queues for a step of its own, until the queue is so long that it fills the steps.
  const Seconds alone =
      std::max(1.0, steps) * step_time(estimator, replica, requests, 0, std::min(1.0, steps) * engine.prefill_chunk);
  const Seconds through = std::min(alone * (1 + busy / (1 - busy) / 2), (std::max(1.0, steps) + 0.5) * step);
  return {replica, engine.request + through + transfer, capacity};
}

}  // namespace caravan::serving
