#include "serving/command.h"

#include <algorithm>

#include "base/math.h"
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

/// `flag` is what the three flags start with.
std::vector<Replica> choose_replicas(const ReplicaRequest& typed, std::string_view flag,
                                     const ReplicaEstimator& estimator) {
  if (typed.empty()) return candidate_replicas(estimator);
  const model::Model& model = estimator.model();
  const cluster::Cluster& cluster = estimator.cluster();
  require_at_most(typed.pp, fmt::format("{}pp", flag), model.layer_count());
  if (typed.ep > 1 && model.experts() == 0) throw InputError("{}ep needs experts, but {} has none", flag, model.name);
  require_at_most(typed.ep, fmt::format("{}ep", flag), std::max(1, model.experts()));
  const Replica replica{typed.tp.value_or(1), typed.pp.value_or(1), typed.ep.value_or(1)};
  if (!estimator.suits(replica.tp))
    throw InputError("{}tp {} does not divide the heads of {}", flag, replica.tp, model.name);
  if (replica.tp > 1 && replica.tp % replica.ep != 0) {
    throw InputError("{0}ep {1} must divide {0}tp {2}; for data-parallel attention, leave {0}tp out", flag, replica.ep,
                     replica.tp);
  }
  const int most = cluster.gpus > 0 ? cluster.gpus : cluster::kMaxGpus;
  if (replica.gpus() > most) {
    throw InputError("{}{} x {}pp is {}, but {} has {}", flag, replica.attention_ranks() > 1 ? "ep" : "tp", flag,
                     replica.gpus(), cluster.name, counted(most, "GPU"));
  }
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
  std::vector<Service> services;
  for (int batch = 1; batch < best.max_batch; batch *= 2) services.push_back(best.with(estimator, requests, batch));
  services.push_back(best.with(estimator, requests, best.max_batch));
  return services;
}

void list_server(Settings& settings, InferenceRequest& request) {
  settings.group("Server");
  settings.add("--engine", request.engine, "NAME", "vllm, sglang, trtllm, or a profile's file").preset("engines");
  settings.add("--weights", request.weights, "FORMAT", "{}").by_default("as the config stores them");
  settings.add("--kv-cache", request.cache, "FORMAT", "One of the same").by_default("the config's, or else bf16");
  settings.add("--max-batch", request.requests.max_batch, "N", "The most requests in flight on one replica")
      .range(1, 1 << 24)
      .by_default(fmt::format("{} for each rank of attention", kDefaultMaxBatch));
  settings.group("A replica (searched, unless one of these fixes it)");
  settings.add("--tp", request.replica.tp, "N", "Tensor parallelism").range(1, model::kMaxHeads);
  settings.add("--pp", request.replica.pp, "N", "Pipeline stages").range(1, cluster::kMaxGpus);
  settings
      .add("--ep", request.replica.ep, "N",
           "Expert parallelism: within --tp, or without that over N GPUs with data-parallel attention")
      .range(1, model::kMaxExperts);
  settings.group("Separate pools");
  settings.add("--disaggregate", request.disaggregate, "", "Give prompts to replicas of their own; the others decode");
  settings.add("--prefill-tp", request.prefill.tp, "N", "As --tp, for those")
      .range(1, model::kMaxHeads)
      .needs("--disaggregate");
  settings.add("--prefill-pp", request.prefill.pp, "N", "As --pp").range(1, cluster::kMaxGpus).needs("--disaggregate");
  settings.add("--prefill-ep", request.prefill.ep, "N", "As --ep").range(1, model::kMaxExperts).needs("--disaggregate");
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
  settings.add("--reused-prefix", requests.reused, "SHARE", "Of a prompt, what is found in the cache").range(0, 1);
  settings.add("--concurrency", requests.concurrency, "N", "Requests in flight, over all replicas").range(1, 1 << 28);
  settings.add("--request-rate", requests.rate, "N", "Requests in a second, in place of --concurrency")
      .range(1e-6, 1e9)
      .excludes("--concurrency");
  settings.add("--time-to-first-token", requests.first_token, "TIME", "A target for the mean, such as 500ms")
      .positive();
  settings.add("--time-per-token", requests.per_token, "TIME", "A target for the mean, such as 50ms").positive();
  list_server(settings, request);
  settings.group("Cost");
  settings.include(request.tariff);
  settings.group("Output");
  request.output.list_json(settings);
  request.output.list_csv(settings, "deployment");
  request.output.list_html(settings, "Write a self-contained page with a chart");
}

Serving run_inference(const InferenceRequest& request) {
  const model::Config config = model::find_config(request.model);
  const model::Model model = model::read_model(config);
  const cluster::Cluster cluster = cluster::load_cluster(request.cluster);
  const Requests requests = choose_requests(request);
  const Formats formats = choose_formats(config, model, request.weights, request.cache);
  const ReplicaEstimator estimator(model, cluster, load_engine(request.engine, cluster.accelerator), formats);

  Serving serving{.model = model.name,
                  .accelerator = cluster.accelerator.name,
                  .engine = estimator.engine().name,
                  .formats = formats,
                  .requests = requests,
                  .weights = estimator.weights({}),
                  .cache_per_request = estimator.cache({}, requests.context()),
                  .caches = caches_around(estimator, requests.context())};
  serving.tariff = choose_tariff(request.tariff, cluster.accelerator, serving.assumed);
  if (!requests.concurrency && !requests.rate)
    serving.assumed.emplace_back("Replicas are kept as full as they can be (--concurrency, --request-rate).");
  if (model.context > 0 && requests.context() > model.context)
    serving.assumed.push_back(fmt::format("The model's config provides for only {}.", counted(model.context, "token")));
  const std::vector<Replica> for_prompts =
      request.disaggregate ? choose_replicas(request.prefill, "--prefill-", estimator) : std::vector<Replica>();
  for (const Deployment& one :
       rank_deployments(estimator, requests, choose_replicas(request.replica, "--", estimator), for_prompts)) {
    const int held = ceil_div(one.service.batch, one.replica.attention_ranks());
    serving.deployments.push_back(
        {one, estimator.weights(one.replica), held * estimator.cache(one.replica, requests.context())});
  }
  if (serving.best().serves()) serving.batches = doubling_batches(estimator, requests, serving.best());
  return serving;
}

}  // namespace caravan::serving
