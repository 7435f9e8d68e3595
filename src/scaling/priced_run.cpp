#include "scaling/priced_run.h"

#include <cmath>

#include "cluster/cluster_file.h"
#include "launch/launchable.h"
#include "model/request.h"
#include "search/limits.h"
#include "search/search.h"
#include "search/space.h"

namespace caravan::scaling {
namespace {

using plan::ProblemRequest;

/// Published runs take about 4 sqrt(D) tokens in a step: 0.5M for 20B tokens, 5M for 1.4T and 16M for 15T. This is the
/// nearest batch that gives each GPU a power of two of sequences, or each two or four GPUs one.
int batch_for(double tokens, int seq, int gpus) {
  const double doublings = std::round(std::log2(4 * std::sqrt(tokens) / seq / gpus));
  const double fewest = gpus % 4 == 0 ? -2 : gpus % 2 == 0 ? -1 : 0;
  const double most = std::floor(std::log2(static_cast<double>(layout::kMaxGlobalBatch) / gpus));
  return static_cast<int>(gpus * std::exp2(std::clamp(doublings, fewest, most)));
}

}  // namespace

void PricedRun::set_tokens(double tokens) {
  const std::int64_t each = plan.job.tokens_per_step();
  const double steps = std::min(tokens, static_cast<double>(goodput::kMostTokens)) / static_cast<double>(each);
  terms->tokens = std::max<std::int64_t>(1, static_cast<std::int64_t>(steps)) * each;
  forecast = forecast_run(plan, plan.job, *terms);
}

RunPricer::RunPricer(Job job)
    : job_(std::move(job)),
      cluster_(cluster::load_cluster(job_.problem.cluster.value())),
      experience_(learn::read_experience(job_.measured, job_.problem)) {
  std::vector<std::string> assumed;
  tariff_ = choose_tariff(job_.run->tariff, cluster_.accelerator, assumed);
}

ProblemRequest RunPricer::pose(const model::Model& model, int gpus, double tokens) const {
  ProblemRequest request = job_.problem;
  request.nodes.reset();
  request.gpus = gpus;
  request.seq = model::choose_seq(request.seq, model);
  if (!request.global_batch) request.global_batch = batch_for(tokens, *request.seq, gpus);
  return request;
}

PricedRun RunPricer::price(estimate::Problem problem, estimate::Plan found, double tokens) const {
  Partial<goodput::RunRequest> request = job_.run;
  auto terms = choose_terms(request.set(&goodput::RunRequest::tokens, 1), problem);
  PricedRun run{std::move(problem), std::move(found), std::move(terms)};
  run.set_tokens(tokens);
  return run;
}

std::optional<PricedRun> RunPricer::survey(const model::Config& config, int gpus, double tokens) const {
  const model::Model model = model::read_model(config);
  ProblemRequest request = pose(model, gpus, tokens);
  const bool needs_weights = launch::starts_from_weights(config, request.software.settings->method);
  std::vector<std::string> frameworks = launch::frameworks_to_choose_among(cluster_.accelerator.kind, needs_weights);
  if (request.software.framework) frameworks = {*request.software.framework};
  if (cluster_.accelerator.kind == cluster::DeviceKind::Cpu) frameworks.resize(1);
  if (experience_) experience_->check(model, frameworks.front());
  std::optional<PricedRun> best;
  std::optional<std::string> refused;
  bool is_taken = false;
  for (const std::string& framework : frameworks) {
    request.software.framework = framework;
    try {
      estimate::Problem problem = make_problem(request, model, cluster_, gpus);
      if (experience_) experience_->teach(problem);
      problem.limits.headroom = search::default_headroom(problem);
      launch::limit_to_launches(config, problem);
      is_taken = true;
      auto found = search::nearly_fastest_within(problem, search::for_survey(problem, {}),
                                                 best ? best->plan.step_time : Seconds(INFINITY), search::kSurveyGap);
      if (found && (!best || found->slowest_likely < best->plan.slowest_likely))
        best = price(std::move(problem), std::move(*found), tokens);
    } catch (const InputError& error) {
      refused = refused.value_or(error.what());
    }
  }
  if (!is_taken) throw InputError("{}", refused.value());
  if (!best) refusal_ = fmt::format("no layout fits on {}", counted(gpus, cluster_.accelerator.noun()));
  return best;
}

std::optional<PricedRun> RunPricer::plan(const model::Config& config, int gpus, double tokens) const {
  const ProblemRequest posed = pose(model::read_model(config), gpus, tokens);
  recommend::PlanRequest request{.gpus = recommend::Sizes{gpus}, .top = 1};
  request.measured = job_.measured;
  request.problem.set(&ProblemRequest::cluster, posed.cluster)
      .set(&ProblemRequest::seq, posed.seq)
      .set(&ProblemRequest::global_batch, posed.global_batch)
      .set(&ProblemRequest::software, posed.software);
  recommend::Choice choice = recommend::choose(request, config);
  if (!choice.plans.front().fits()) return std::nullopt;
  return price(std::move(choice.problem), std::move(choice.plans.front()), tokens);
}

}  // namespace caravan::scaling
