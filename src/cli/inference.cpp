#include "base/files.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/run_options.h"
#include "cluster/cluster_file.h"
#include "model/config.h"
#include "serving/inference_report.h"

namespace caravan::cli {
namespace {

using serving::NumberFormat;
using serving::Replica;

serving::Requests read_requests(const Arguments& arguments) {
  refuse_together(arguments, "--concurrency", "--request-rate");
  const int context = arguments.count("--context", 2, model::kMaxSequence).value_or(2);
  const int output = arguments.count("--output-tokens", 1, context - 1).value_or(std::min(512, context / 2));
  serving::Requests requests{.prompt = context - output,
                             .output = output,
                             .formats = {arguments.choice<NumberFormat>("--weights").value_or(NumberFormat::Bf16),
                                         arguments.choice<NumberFormat>("--kv-cache").value_or(NumberFormat::Bf16)},
                             .first_token = read_positive_time(arguments, "--time-to-first-token"),
                             .per_token = read_positive_time(arguments, "--time-per-token"),
                             .concurrency = arguments.count("--concurrency", 1, 1 << 28),
                             .rate = arguments.number("--request-rate", 1e-6, 1e9)};
  requests.max_batch = arguments.count("--max-batch", 1, 1 << 16).value_or(requests.max_batch);
  return requests;
}

std::vector<Replica> read_replicas(const Arguments& arguments, const serving::InferencePricer& pricer,
                                   const model::Model& model, const cluster::Cluster& cluster) {
  if (!arguments.has("--tp") && !arguments.has("--pp")) return serving::usual_replicas(pricer, model, cluster);
  const Replica replica{arguments.count("--tp", 1, model::kMaxHeads).value_or(1),
                        arguments.count("--pp", 1, model.layer_count()).value_or(1)};
  if (!pricer.suits(replica.tp)) throw InputError("--tp {} does not divide the heads of {}", replica.tp, model.name);
  const int most = cluster.gpus > 0 ? cluster.gpus : cluster::kMaxGpus;
  if (replica.gpus() > most)
    throw InputError("--tp x --pp is {}, but {} has {}", replica.gpus(), cluster.name, counted(most, "GPU"));
  return {replica};
}

ExitCode run(const Arguments& arguments) {
  refuse_together(arguments, "--json", "--csv");
  const auto page = arguments.text("--html");
  const model::Model model = model::load_model(arguments["MODEL"]);
  const cluster::Cluster cluster = cluster::load_cluster(arguments["--cluster"]);
  const serving::Requests requests = read_requests(arguments);
  const serving::InferencePricer pricer(model, cluster, requests.formats);

  serving::Serving serving{model, cluster, pricer, requests};
  serving.tariff = read_tariff(arguments, cluster.accelerator, serving.assumed);
  if (!requests.concurrency && !requests.rate)
    serving.assumed.emplace_back("One replica is kept as full as it can be (--concurrency, --request-rate).");
  if (model.context > 0 && requests.context() > model.context)
    serving.assumed.push_back(fmt::format("The model's config provides for only {}.", counted(model.context, "token")));
  serving.deployments =
      serving::rank_deployments(pricer, cluster, requests, read_replicas(arguments, pricer, model, cluster));

  if (arguments.has("--json")) {
    print(serving::inference_json(serving).indented() + '\n');
  } else {
    print(arguments.has("--csv") ? serving::inference_csv(serving) : serving::inference_text(serving));
  }
  if (page) write_text(*page, serving::inference_html(serving));
  return serving.deployments.front().serves() ? ExitCode::Done : ExitCode::NothingFits;
}

}  // namespace

Command inference_command() {
  return {"inference",
          "Size a model's serving: KV cache, GPUs, latency and cost",
          "caravan inference llama-3.1-70b --cluster dgx-h100 --context 8192 --concurrency 200 --time-per-token 50ms",
          {{"Requests",
            {model_option(),
             {"--cluster", "PATH", "A cluster file or a preset", true},
             {"--context", "N", "Tokens in a request, prompt and output together", true},
             {"--output-tokens", "N", "How many of them are output (512, or half if that is less)"},
             {"--concurrency", "N", "Requests in flight, over all replicas"},
             {"--request-rate", "N", "Requests in a second, in place of --concurrency"},
             {"--time-to-first-token", "TIME", "A target for the mean, such as 500ms"},
             {"--time-per-token", "TIME", "A target for the mean, such as 50ms"}}},
           {"Server",
            {one_of<NumberFormat>("--weights", "FORMAT", "{} (bf16)"),
             one_of<NumberFormat>("--kv-cache", "FORMAT", "One of the same (bf16)"),
             {"--max-batch", "N", "The most requests in flight on one replica (256)"},
             {"--tp", "N", "Tensor parallelism; with --pp it fixes the replica, which is otherwise searched"},
             {"--pp", "N", "Pipeline stages"}}},
           {"Cost", tariff_options()},
           {"Output",
            {json_option(),
             csv_rows_option("deployment"),
             {"--html", "FILE", "Write a self-contained page with a chart"}}}},
          run};
}

}  // namespace caravan::cli
