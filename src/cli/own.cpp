#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "base/math.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/run_options.h"
#include "cluster/cluster_file.h"
#include "cost/own/own_report.h"
#include "model/config.h"
#include "search/fewest.h"
#include "search/search.h"
#include "serving/inference.h"

namespace caravan::cli {
namespace {

using own::ModelWork;
using serving::NumberFormat;

Arguments as_flags(const Field& table) {
  std::map<std::string, std::string> flags;
  for (const std::string_view name : own::kTrainingKeys) {
    const Field value = table[name];
    std::string key(name);
    std::ranges::replace(key, '_', '-');
    if (value.present()) flags["--" + key] = value.is_text() ? value.text() : value.to_json();
  }
  return {{}, flags};
}

double training_speed(const ModelWork& work) {
  const Arguments flags = as_flags(work.table);
  const cluster::Cluster cluster = cluster::load_cluster(work.cluster);
  const model::Model model = model::load_model(work.model);
  const auto fewest_nodes = [&] {
    const auto batch = flags.has("--global-batch") ? search::Batch::Fixed : search::Batch::RoundedUpToGpus;
    const layout::Job job =
        search::smallest_job(read_problem(flags, model, cluster, 1),
                             layout::LayoutChoices().set(&layout::Layout::offload, layout::Offload::None), batch);
    return round_up(job.gpus, cluster.gpus_per_node);
  };
  const int gpus = flags.has("--gpus") ? read_gpus(flags, cluster) : fewest_nodes();
  const search::Ranking ranking =
      search::search(read_problem(flags, model, cluster, gpus), {}, 1, search::Mode::FittingOnly);
  if (ranking.plans.empty()) throw InputError("no layout fits on {}", counted(gpus, "GPU"));
  return ranking.plans.front().tokens_per_s / gpus;
}

serving::Requests read_requests(const Field& table) {
  const auto target = [&](std::string_view key) {
    return table[key].present() ? std::optional(table[key].seconds()) : std::nullopt;
  };
  const std::int64_t context = table["context"].integer({2, model::kMaxSequence});
  const std::int64_t output =
      table["output_tokens"].integer({1, context - 1}, std::min<std::int64_t>(512, context / 2));
  return {.prompt = context - output,
          .output = output,
          .formats = {table["weights"].choice<NumberFormat>(NumberFormat::Bf16),
                      table["kv_cache"].choice<NumberFormat>(NumberFormat::Bf16)},
          .first_token = target("time_to_first_token"),
          .per_token = target("time_per_token")};
}

double serving_speed(const ModelWork& work, const serving::Requests& requests) {
  const auto rate =
      serving::requests_per_gpu_second(model::load_model(work.model), cluster::load_cluster(work.cluster), requests);
  if (!rate) throw InputError("no deployment fits and meets the targets; `caravan inference` says why");
  return *rate * static_cast<double>(requests.output);
}

double predict_speed(const ModelWork& work) {
  const auto requests = trains(work.kind) ? std::nullopt : std::optional(read_requests(work.table));
  try {
    return requests ? serving_speed(work, *requests) : training_speed(work);
  } catch (const InputError& error) {
    throw InputError("{}, on {}: {}", work.table.where(), quote(work.cluster), error.what());
  }
}

std::optional<own::AccountedUse> read_usage(const Arguments& arguments) {
  const auto gpus = arguments.count("--sacct-gpus", 1, cluster::kMaxGpus);
  if (arguments.has("--sacct") != gpus.has_value()) throw InputError("--sacct and --sacct-gpus go together");
  if (!gpus) return std::nullopt;
  const own::AccountedUse usage = own::read_sacct(arguments["--sacct"], *gpus);
  if (usage.failed_share() > 0.99) {
    throw InputError("{}: {:.1f}% of the GPU-hours went to failed jobs, which leaves no work to price",
                     arguments["--sacct"], 100 * usage.failed_share());
  }
  if (usage.unreadable_rows > 0) {
    complain(fmt::format("{}: left out {} whose cells do not match the heading", arguments["--sacct"],
                         counted(usage.unreadable_rows, "row")));
  }
  return usage;
}

ExitCode run(const Arguments& arguments) {
  if (arguments.has("--template")) {
    if (arguments.words().size() > 2) throw InputError("--template stands alone: caravan own --template > site.toml");
    print(own::site_template());
    return ExitCode::Done;
  }
  if (!arguments.has("SITE")) throw InputError("name a site file; `caravan own --template` prints one to start from");
  refuse_together(arguments, "--json", "--csv");
  const auto page = arguments.text("--html");

  own::Ownership answer{.usage = read_usage(arguments)};
  own::Site& site = answer.site = own::read_site(arguments["SITE"], predict_speed);
  if (answer.usage) {
    site.utilisation = answer.usage->utilisation;
    site.failed_share = answer.usage->failed_share();
    std::erase_if(site.defaults, [](const std::string& key) { return key == "utilisation" || key == "failed_share"; });
  }
  answer.comparison = own::compare(site);

  if (arguments.has("--json")) {
    print(own::ownership_json(answer).indented() + '\n');
  } else {
    print(arguments.has("--csv") ? own::ownership_csv(answer) : own::ownership_text(answer));
  }
  if (page) write_text(*page, own::ownership_html(answer));
  return ExitCode::Done;
}

}  // namespace

Command own_command() {
  return {"own",
          "Price owning a cluster, and say when it beats renting",
          "caravan own --template > site.toml && caravan own site.toml",
          {{"Site",
            {{"SITE", "PATH", "A TOML file of quotes, rentals and workloads"},
             {"--template", "", "Print a commented site file to start from"},
             {"--sacct", "FILE", "Take utilisation and the share of failed jobs from Slurm's accounts"},
             {"--sacct-gpus", "N", "GPUs in the cluster that those accounts are of"}}},
           {"Output",
            {json_option(),
             {"--csv", "", "Print a row for each option and year instead of text"},
             {"--html", "FILE", "Write a self-contained page with charts"}}}},
          run};
}

}  // namespace caravan::cli
