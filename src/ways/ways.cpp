#include "ways/ways.h"

#include <algorithm>
#include <cmath>

#include "cluster/cluster_file.h"
#include "model/request.h"
#include "model/totals.h"
#include "scaling/shape.h"

namespace caravan::ways {
namespace {

constexpr double kTokensPerParameter = 200;

struct Candidate {
  explicit Candidate(model::Config found) : config(std::move(found)), model(model::read_model(config)) {}

  model::Config config;
  model::Model model;
};

/// A dense model with a quarter of the active parameters.
model::Config quarter_of(const model::Model& model, int context) {
  const double wanted = scaling::training_of(model).active / 4;
  const auto distance = [&](const scaling::Shape& shape) {
    return std::abs(scaling::training_of(model::read_model(shape.config())).active - wanted);
  };
  const scaling::Shape kind{.vocabulary = static_cast<int>(model.vocabulary),
                            .context = std::max(context, model::kDefaultSeq)};
  const scaling::Shape shape = std::ranges::min(all_sizes(kind), {}, distance);
  model::Config config = shape.config();
  config.name = fmt::format("a dense {}", short_count(scaling::training_of(model::read_model(config)).active));
  return config;
}

class Pricer {
 public:
  explicit Pricer(const WaysRequest& request)
      : request_(request),
        cluster_(cluster::load_cluster(request.cluster)),
        large_(model::find_config(request.model)),
        small_(request.smaller ? model::find_config(*request.smaller) : quarter_of(large_.model, request.context)),
        tariff_(choose_tariff(request.tariff, cluster_.accelerator, assumed_)) {
    const auto [large, small] = std::pair(scaling::training_of(large_.model), scaling::training_of(small_.model));
    if (request.smaller && small.total > large.total && small.active > large.active)
      throw InputError("--smaller is {}, which is larger than {}", small_.model.name, large_.model.name);
  }

  const cluster::Cluster& cluster() const { return cluster_; }

  Way price(Kind kind) const {
    const Candidate& candidate = kind == Kind::Retrieval || kind == Kind::Tuning ? large_ : small_;
    Way way{kind, candidate.model.name};
    serve(candidate, way);
    if (kind == Kind::Retrieval || !way.obstacle.empty()) return way;
    try {
      train(candidate, way);
    } catch (const InputError& refusal) {
      way.obstacle = refusal.what();
    }
    return way;
  }

  std::vector<std::string> assumed() const {
    std::vector<std::string> all{
        "Replicas are kept full under vLLM; a load too thin for that costs more (`caravan inference`).",
        "Each way trains once. Data, labels, failed attempts, people, and retrieval's index are left out."};
    if (!request_.smaller) all.emplace_back("The smaller model has a quarter of the active parameters (--smaller).");
    if (!request_.pretraining_tokens)
      all.push_back(fmt::format("Pretraining takes {} tokens for each active parameter (--pretraining-tokens).",
                                kTokensPerParameter));
    std::ranges::copy_if(assumed_, std::back_inserter(all),
                         [](const std::string& text) { return text.find("--gpu-price") != std::string::npos; });
    return all;
  }

 private:
  void serve(const Candidate& candidate, Way& way) const {
    const std::int64_t output =
        request_.output_tokens ? *request_.output_tokens : serving::default_output(request_.context);
    way.prompt_tokens = request_.context - output + (way.kind == Kind::Retrieval ? request_.retrieved_tokens : 0);
    const serving::Requests requests{.prompt = way.prompt_tokens, .output = output, .per_token = request_.per_token};
    if (candidate.model.context > 0 && requests.context() > candidate.model.context) {
      way.obstacle = fmt::format("a request has {}, but the model provides for {}",
                                 counted(requests.context(), "token"), with_commas(candidate.model.context));
      return;
    }
    const auto best = best_deployment(candidate.model, cluster_, requests,
                                      serving::choose_formats(candidate.config, candidate.model));
    if (!best) {
      way.obstacle = "no deployment fits and meets --time-per-token";
      return;
    }
    way.deployment = *best;
    way.request_usd = tariff_.usd_per_hour / 3600 / best->requests_per_gpu_second();
  }

  double tokens_of(Kind kind) const {
    if (kind != Kind::Pretraining)
      return static_cast<double>(kind == Kind::Distilling ? request_.distilling_tokens : request_.tuning_tokens);
    if (request_.pretraining_tokens) return static_cast<double>(*request_.pretraining_tokens);
    return kTokensPerParameter * scaling::training_of(small_.model).active;
  }

  /// On the fewest GPUs that end within a month, unless more cost clearly less.
  void train(const Candidate& candidate, Way& way) const {
    constexpr Seconds kMonth{30 * 86400.0};
    constexpr int kMostGpus = 16'384;
    scaling::Job job{{.cluster = request_.cluster}};
    job.run.set(&goodput::RunRequest::tariff, request_.tariff);
    if (way.kind == Kind::Tuning)
      job.problem.software.settings.set(&framework::Software::method, framework::Method::Lora);
    const scaling::RunPricer pricer(job);
    const bool has_teacher = way.kind == Kind::Distilling;
    const Bytes teacher(has_teacher ? 2 * scaling::training_of(large_.model).total : 0);
    const Bytes ample(2 * 18 * scaling::training_of(candidate.model).total);
    const int most = cluster_.gpus > 0 ? cluster_.gpus : kMostGpus;
    way.obstacle = fmt::format("its training does not fit on {}", counted(most, cluster_.accelerator.noun()));
    for (int gpus = 1, last = 0; last < most; last = gpus, gpus = std::min(2 * gpus, most)) {
      if (teacher / gpus > cluster_.accelerator.memory / 4 && gpus < most) continue;
      const auto run = pricer.survey(candidate.config, gpus, tokens_of(way.kind));
      if (!run || teacher / gpus > cluster_.accelerator.memory / 2) continue;
      const estimate::Plan& plan = run->plan;
      // The teacher goes through its FLOPs as fast as the student's forward pass does.
      const double taught = has_teacher ? plan.phases[schedule::Phase::Forward] / plan.step_time *
                                              (training_flops_per_token(large_.model, plan.job.seq) /
                                               training_flops_per_token(small_.model, plan.job.seq))
                                        : 0;
      const Seconds time = run->forecast.progress.duration * (1 + taught);
      if (way.obstacle.empty() && way.training_time <= kMonth &&
          time * gpus > 0.9 * way.training_time * way.training_gpus) {
        // More GPUs cost less only where they relieve memory.
        if (cluster_.accelerator.memory * gpus > ample) return;
        continue;
      }
      way.obstacle.clear();
      way.trained_tokens = run->terms->tokens;
      way.training_gpus = gpus;
      way.training_time = time;
      way.training_usd = run->forecast.cost_usd * (1 + taught);
    }
  }

  const WaysRequest& request_;
  cluster::Cluster cluster_;
  Candidate large_;
  Candidate small_;
  std::vector<std::string> assumed_;
  goodput::Tariff tariff_;
};

/// The lower envelope of the ways' costs.
std::vector<Stretch> cheapest_by_volume(const std::vector<Way>& ways) {
  if (ways.empty()) return {};
  const Way* current =
      &*std::ranges::min_element(ways, {}, [](const Way& way) { return std::pair(way.training_usd, way.request_usd); });
  std::vector<Stretch> stretches{{current->kind, 0}};
  while (true) {
    const auto overtakes_at = [&](const Way& way) -> double {
      const double saved = current->request_usd - way.request_usd;
      return saved > 0 ? (way.training_usd - current->training_usd) / saved : INFINITY;
    };
    const Way& next = *std::ranges::min_element(ways, {}, overtakes_at);
    if (std::isinf(overtakes_at(next))) return stretches;
    stretches.push_back({next.kind, overtakes_at(next)});
    current = &next;
  }
}

}  // namespace

void list_settings(Settings& settings, WaysRequest& request) {
  constexpr double kMostTokens = 1e16;
  settings.group("Task");
  model::list_model(settings, request.model);
  settings.add("--cluster", request.cluster, "PATH", "A cluster file or a preset").preset("clusters").required();
  settings.add("--requests", request.requests, "N", "Over the model's life").range(0, kMostTokens);
  settings.add("--context", request.context, "N", "Tokens in a request, prompt and output together")
      .range(2, model::kMaxSequence)
      .in_binary();
  settings.add("--output-tokens", request.output_tokens, "N", "How many of them are output")
      .range(1, model::kMaxSequence)
      .in_binary()
      .by_default("512, or half if that is less");
  settings.add("--time-per-token", request.per_token, "TIME", "A target for the mean").positive();
  settings.group("Ways");
  settings.add("--only", request.only, "LIST", "Those that are good enough, of {}").by_default("all");
  settings.add("--retrieved-tokens", request.retrieved_tokens, "N", "What retrieval adds to each prompt of MODEL")
      .range(0, model::kMaxSequence)
      .in_binary();
  settings.add("--smaller", request.smaller, "PATH", "The model to tune in full, to distil into, or to pretrain")
      .preset("models")
      .by_default("a dense one with a quarter of MODEL's active parameters");
  settings.add("--tuning-tokens", request.tuning_tokens, "N", "For LoRA on MODEL, or to tune the smaller one")
      .range(1, kMostTokens);
  settings.add("--distilling-tokens", request.distilling_tokens, "N", "On which MODEL teaches the smaller one")
      .range(1, kMostTokens);
  settings.add("--pretraining-tokens", request.pretraining_tokens, "N", "To train the smaller one from nothing")
      .range(1, kMostTokens)
      .by_default(fmt::format("{} for each active parameter", kTokensPerParameter));
  settings.group("Cost");
  settings.include(request.tariff);
  settings.remove("--gpu-power");
  settings.group("Output");
  request.output.list_json(settings);
  request.output.list_csv(settings, "way");
  request.output.list_html(settings, "Write a self-contained page with a chart");
}

Ways run_ways(const WaysRequest& request) {
  if (request.output_tokens >= request.context)
    throw InputError("--output-tokens is {}, but must be from 1 to {}", *request.output_tokens,
                     with_commas(request.context - 1));
  const Pricer pricer(request);
  Ways ways{
      .accelerator = pricer.cluster().accelerator.name, .requests = request.requests, .assumed = pricer.assumed()};
  for (const Kind kind : all_values<Kind>()) {
    if (!request.only.empty() && std::ranges::count(request.only, kind) == 0) continue;
    Way way = pricer.price(kind);
    (way.obstacle.empty() ? ways.possible : ways.rejected).push_back(std::move(way));
  }
  std::ranges::stable_sort(ways.possible, {},
                           [&](const Way& way) { return way.usd_for(static_cast<double>(request.requests)); });
  ways.cheapest = cheapest_by_volume(ways.possible);
  return ways;
}

}  // namespace caravan::ways
