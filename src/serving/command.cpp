#include "serving/command.h"

#include <algorithm>

#include "cluster/cluster_file.h"
#include "model/config.h"
#include "model/request.h"

namespace caravan::serving {
namespace {

/// For a limit that depends on another setting.
void require_at_most(std::optional<int> count, std::string_view flag, int most) {
  if (count > most) throw InputError("{} is {}, but must be from 1 to {}", flag, *count, with_commas(most));
}

Requests choose_requests(const InferenceRequest& request) {
  require_at_most(request.output_tokens, "--output-tokens", request.context - 1);
  Requests requests = request.requests;
  requests.output = request.output_tokens ? *request.output_tokens : default_output(request.context);
  requests.prompt = request.context - requests.output;
  return requests;
}

std::vector<Replica> choose_replicas(const InferenceRequest& request, const ReplicaEstimator& estimator,
                                     const model::Model& model, const cluster::Cluster& cluster) {
  if (!request.tp && !request.pp) return candidate_replicas(estimator, model, cluster);
  require_at_most(request.pp, "--pp", model.layer_count());
  const Replica replica{request.tp.value_or(1), request.pp.value_or(1)};
  if (!estimator.suits(replica.tp)) throw InputError("--tp {} does not divide the heads of {}", replica.tp, model.name);
  const int most = cluster.gpus > 0 ? cluster.gpus : cluster::kMaxGpus;
  if (replica.gpus() > most)
    throw InputError("--tp x --pp is {}, but {} has {}", replica.gpus(), cluster.name, counted(most, "GPU"));
  return {replica};
}

std::vector<CacheSize> caches_around(const ReplicaEstimator& estimator, std::int64_t context) {
  std::vector<CacheSize> sizes;
  for (const std::int64_t tokens : {context / 16, context / 4, context, context * 4, context * 16}) {
    if (tokens > 0) sizes.push_back({tokens, estimator.cache({}, tokens)});
  }
  return sizes;
}

std::vector<Service> doubling_batches(const ReplicaEstimator& estimator, const Requests& requests,
                                      const Deployment& best) {
  const auto most = static_cast<int>(std::min<std::int64_t>(best.room, requests.max_batch));
  std::vector<Service> services;
  for (int batch = 1; batch < most; batch *= 2) services.push_back(serve(estimator, best.replica, requests, batch));
  services.push_back(serve(estimator, best.replica, requests, most));
  return services;
}

}  // namespace

void list_settings(Settings& settings, InferenceRequest& request) {
  Requests& requests = request.requests;
  settings.group("Requests");
  model::list_model(settings, request.model);
  settings.add("--cluster", request.cluster, "PATH", "A cluster file or a preset").preset("clusters").required();
  settings.add("--context", request.context, "N", "Tokens in a request, prompt and output together")
      .range(2, model::kMaxSequence)
      .in_binary()
      .required();
  settings.add("--output-tokens", request.output_tokens, "N", "How many of them are output")
      .range(1, model::kMaxSequence)
      .in_binary()
      .by_default("512, or half if that is less");
  settings.add("--concurrency", requests.concurrency, "N", "Requests in flight, over all replicas").range(1, 1 << 28);
  settings.add("--request-rate", requests.rate, "N", "Requests in a second, in place of --concurrency")
      .range(1e-6, 1e9)
      .excludes("--concurrency");
  settings.add("--time-to-first-token", requests.first_token, "TIME", "A target for the mean, such as 500ms")
      .positive();
  settings.add("--time-per-token", requests.per_token, "TIME", "A target for the mean, such as 50ms").positive();
  settings.group("Server");
  settings.add("--weights", requests.formats.weights, "FORMAT", "{}");
  settings.add("--kv-cache", requests.formats.cache, "FORMAT", "One of the same");
  settings.add("--max-batch", requests.max_batch, "N", "The most requests in flight on one replica").range(1, 1 << 16);
  settings
      .add("--tp", request.tp, "N", "Tensor parallelism; with --pp it fixes the replica, which is otherwise searched")
      .range(1, model::kMaxHeads);
  settings.add("--pp", request.pp, "N", "Pipeline stages").range(1, cluster::kMaxGpus);
  settings.group("Cost");
  settings.include(request.tariff);
  settings.group("Output");
  request.output.list_json(settings);
  request.output.list_csv(settings, "deployment");
  request.output.list_html(settings, "Write a self-contained page with a chart");
}

Serving run_inference(const InferenceRequest& request) {
  const model::Model model = model::load_model(request.model);
  const cluster::Cluster cluster = cluster::load_cluster(request.cluster);
  const Requests requests = choose_requests(request);
  const ReplicaEstimator estimator(model, cluster, requests.formats);

  Serving serving{.model = model.name,
                  .accelerator = cluster.accelerator.name,
                  .requests = requests,
                  .weights = estimator.weights({}),
                  .cache_per_request = estimator.cache({}, requests.context()),
                  .caches = caches_around(estimator, requests.context())};
  serving.tariff = choose_tariff(request.tariff, cluster.accelerator, serving.assumed);
  if (!requests.concurrency && !requests.rate)
    serving.assumed.emplace_back("One replica is kept as full as it can be (--concurrency, --request-rate).");
  if (model.context > 0 && requests.context() > model.context)
    serving.assumed.push_back(fmt::format("The model's config provides for only {}.", counted(model.context, "token")));
  for (const Deployment& one :
       rank_deployments(estimator, cluster, requests, choose_replicas(request, estimator, model, cluster))) {
    serving.deployments.push_back(
        {one, estimator.weights(one.replica), one.service.batch * estimator.cache(one.replica, requests.context())});
  }
  if (serving.best().serves()) serving.batches = doubling_batches(estimator, requests, serving.best());
  return serving;
}

}  // namespace caravan::serving
