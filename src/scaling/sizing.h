#pragma once

#include "scaling/priced_run.h"
#include "scaling/shape.h"
#include "serving/deployment.h"

// Chooses the model to train, by a law for its loss and the planner for its cost.
namespace caravan::scaling {

struct Goal {
  // Limits, each of which holds if it is given. FLOPs are counted as the laws do: 6 for each active parameter and
  // trained token, and 2 for a served one.
  std::optional<double> flops;
  std::optional<double> budget_usd;
  std::optional<int> gpus;
  std::optional<Seconds> deadline;
  /// With it, the best model is the cheapest to get there; otherwise it has the least loss.
  std::optional<double> target_loss;

  double unique_tokens = INFINITY;
  /// Prompts and outputs over the model's life, paid for within the limits.
  double served_tokens = 0;
};

/// Further repeats teach nothing (arXiv 2305.16264). Nor do more active parameters than there are unique tokens.
inline constexpr double kMostEpochs = 40;

/// What a served token is part of.
inline constexpr serving::Requests kTypicalRequest{.prompt = 1536, .output = 512, .per_token = Seconds(0.05)};

struct Option {
  Shape shape;
  Training training;
  double loss = 0;
  /// Four of five runs should end between these.
  double lowest_likely = 0;
  double highest_likely = 0;
  PricedRun run;
  /// Of one served token; nothing if the cluster cannot serve the model.
  std::optional<double> serving_usd;
  /// Training and serving.
  double lifetime_usd = 0;
  /// Active parameters against loss, or against cost under a target, if other sizes ran as efficiently.
  std::vector<std::pair<double, double>> curve;
};

/// The best model like `kind` in all but its size, or why there is none.
std::variant<Option, std::string> best_size(Shape kind, const Goal& goal, const Law& law, const RunPricer& pricer);

}  // namespace caravan::scaling
