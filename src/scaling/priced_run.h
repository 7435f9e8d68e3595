#pragma once

#include "learn/experience.h"
#include "recommend/choice.h"

// What it costs to train a model that is one of many candidates.
namespace caravan::scaling {

/// The flags of a job that has no model yet.
struct Job {
  plan::ProblemRequest problem;
  Partial<goodput::RunRequest> run;
  std::optional<std::string> measured;
};

/// A plan, with the terms of a run of any length.
struct PricedRun {
  estimate::Problem problem;
  estimate::Plan plan;
  /// For `tokens`.
  std::optional<goodput::RunTerms> terms;
  goodput::Forecast forecast;

  /// In whole steps, and at least one.
  void set_tokens(double tokens);
  double tokens() const { return static_cast<double>(terms->tokens); }
};

class RunPricer {
 public:
  explicit RunPricer(Job job);

  const cluster::Cluster& cluster() const { return cluster_; }
  const goodput::Tariff& tariff() const { return tariff_; }

  // Each gives nothing if no layout fits. The batch suits about so many tokens, unless the job has its own.
  /// Within a few percent, and quick.
  std::optional<PricedRun> survey(const model::Config& config, int gpus, double tokens) const;
  /// As `plan` would answer.
  std::optional<PricedRun> plan(const model::Config& config, int gpus, double tokens) const;

  /// Why the last one that gave nothing did.
  const std::string& refusal() const { return refusal_; }

 private:
  plan::ProblemRequest pose(const model::Model& model, int gpus, double tokens) const;
  PricedRun price(estimate::Problem problem, estimate::Plan found, double tokens) const;

  Job job_;
  cluster::Cluster cluster_;
  goodput::Tariff tariff_;
  std::shared_ptr<const learn::Experience> experience_;
  mutable std::string refusal_;
};

}  // namespace caravan::scaling
