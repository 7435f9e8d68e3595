#include "cost/own/command.h"

#include <algorithm>

#include "base/math.h"
#include "cluster/cluster_file.h"
#include "model/config.h"
#include "plan/problem_request.h"
#include "recommend/choice.h"
#include "serving/deployment.h"

namespace caravan::own {
namespace {

using serving::NumberFormat;

/// Its values are written as in a job file, so a count may be "8k".
plan::ProblemRequest read_training(const Field& table) {
  plan::ProblemRequest request;
  for (Setting& setting : Settings(request)) {
    if (std::ranges::count(kTrainingKeys, setting.key()) == 0) continue;
    const Field value = table[setting.key()];
    if (value.present())
      setting.parse(setting.flag(), {value.is_text() ? value.text() : value.to_json()}, Origin::Typed);
  }
  return request;
}

double training_speed(const ModelWork& work) {
  plan::ProblemRequest request = read_training(work.table);
  request.model = work.model;
  request.cluster = work.cluster;
  recommend::Choice choice = recommend::choose(request);
  const int node = choice.problem.cluster.gpus_per_node;
  if (!request.gpus && choice.problem.job.gpus % node != 0) {
    request.gpus = round_up(choice.problem.job.gpus, node);
    choice = recommend::choose(request);
  }
  const estimate::Plan& best = choice.plans.front();
  if (!best.fits()) throw InputError("no layout fits on {}", counted(best.job.gpus, "GPU"));
  return best.tokens_per_gpu_per_s();
}

serving::Requests read_requests(const Field& table) {
  const auto target = [&](std::string_view key) {
    return table[key].present() ? std::optional(table[key].seconds()) : std::nullopt;
  };
  const std::int64_t context = table["context"].integer({2, model::kMaxSequence});
  const std::int64_t output = table["output_tokens"].integer({1, context - 1}, serving::default_output(context));
  return {.prompt = context - output,
          .output = output,
          .first_token = target("time_to_first_token"),
          .per_token = target("time_per_token")};
}

double serving_speed(const ModelWork& work, const serving::Requests& requests) {
  const auto format = [&](std::string_view key) {
    return work.table[key].present() ? std::optional(work.table[key].choice<NumberFormat>()) : std::nullopt;
  };
  const model::Config config = model::find_config(work.model);
  const model::Model model = model::read_model(config);
  const auto best =
      serving::best_deployment(model, cluster::load_cluster(work.cluster), requests,
                               serving::choose_formats(config, model, format("weights"), format("kv_cache")));
  if (!best) throw InputError("no deployment fits and meets the targets; `caravan inference` says why");
  return best->requests_per_gpu_second() * static_cast<double>(requests.output);
}

double predict_speed(const ModelWork& work) {
  const auto requests = trains(work.kind) ? std::nullopt : std::optional(read_requests(work.table));
  try {
    return requests ? serving_speed(work, *requests) : training_speed(work);
  } catch (const InputError& error) {
    throw InputError("{}, on {}: {}", work.table.where(), quote(work.cluster), error.what());
  }
}

AccountedUse read_usage(const std::string& path, int gpus) {
  const AccountedUse usage = read_sacct(path, gpus);
  if (usage.failed_share() > 0.99) {
    throw InputError("{}: {:.1f}% of the GPU-hours went to failed jobs, which leaves no work to price", path,
                     100 * usage.failed_share());
  }
  if (usage.unreadable_rows > 0) {
    complain(fmt::format("{}: left out {} whose cells do not match the heading", path,
                         counted(usage.unreadable_rows, "row")));
  }
  return usage;
}

Ownership price_site(const std::string& path, const std::optional<AccountedUse>& usage) {
  Ownership answer{.site = read_site(path, predict_speed), .usage = usage};
  Site& site = answer.site;
  if (usage) {
    site.utilisation = usage->utilisation;
    site.failed_share = usage->failed_share();
    std::erase_if(site.defaults, [](const std::string& key) { return key == "utilisation" || key == "failed_share"; });
  }
  answer.comparison = compare(site);
  return answer;
}

}  // namespace

void list_settings(Settings& settings, OwnRequest& request) {
  settings.group("Site");
  settings.add("SITE", request.site, "PATH", "A TOML file of quotes, rentals and workloads").input();
  settings.add("--template", request.wants_template, "", "Print a commented site file to start from");
  settings.add("--sacct", request.sacct, "FILE", "Take utilisation and the share of failed jobs from Slurm's accounts")
      .input()
      .needs("--sacct-gpus");
  settings.add("--sacct-gpus", request.sacct_gpus, "N", "GPUs in the cluster that those accounts are of")
      .range(1, cluster::kMaxGpus)
      .needs("--sacct");
  settings.group("Output");
  request.output.list_json(settings);
  request.output.list_csv(settings, "option and year");
  request.output.list_html(settings, "Write a self-contained page with charts");
}

ExitCode run_own(const OwnRequest& request) {
  const Output& output = request.output;
  if (request.wants_template) {
    if (request.site || request.sacct || output.json || output.csv || output.html)
      throw InputError("--template stands alone: caravan own --template > site.toml");
    print(site_template());
    return ExitCode::Done;
  }
  if (!request.site) throw InputError("name a site file; `caravan own --template` prints one to start from");
  const auto usage =
      request.sacct ? std::optional(read_usage(*request.sacct, request.sacct_gpus.value())) : std::nullopt;
  present(price_site(*request.site, usage), output);
  return ExitCode::Done;
}

}  // namespace caravan::own
