#include "runtime/run/train_defaults.h"

#include <cmath>

#include "model/totals.h"

namespace caravan::run {
namespace {

struct Defaults {
  double learning_rate;
  int warmup;
  double weight_decay;
};

double to_two_digits(double value) { return std::stod(fmt::format("{:.1e}", value)); }

/// The rate is a fit to GPT-3's, from 6e-4 at 125M parameters to 6e-5 at 175B (arXiv 2005.14165, table 2.1). The
/// longest warm-up and the decay are Llama 2's (arXiv 2307.09288).
Defaults for_pretraining(const train::Run& run) {
  const auto active = static_cast<double>(model::count_parameters(run.model).active);
  return {to_two_digits(std::min(0.3 / std::cbrt(active), 1e-3)), std::min(run.recipe.steps / 20, 2000), 0.1};
}

/// QLoRA's recipe (github.com/artidoro/qlora), which halves the rate beyond the models of 13B. Full tuning takes a
/// tenth of LoRA's rate, as in TRL.
Defaults for_fine_tuning(const train::Run& run) {
  const bool large = model::count_parameters(run.model).total > 15'000'000'000;
  return {(run.settings.lora ? 2e-4 : 2e-5) / (large ? 2 : 1), static_cast<int>((run.recipe.steps * 3L + 99) / 100), 0};
}

void balance_new_routers(TrainInput& input) {
  train::Run& run = input.run;
  const model::Balancing balancing =
      model::default_balancing(run.settings.gating, model::Start::Seed, input.request[&TrainSettings::bias_rate]);
  run.balance.bias_rate = balancing.bias_rate;
  run.settings.aux_loss = input.request->aux_loss.value_or(balancing.aux_loss);
}

}  // namespace

void choose_defaults(TrainInput& input) {
  train::Recipe& recipe = input.run.recipe;
  const Defaults defaults = input.weights ? for_fine_tuning(input.run) : for_pretraining(input.run);
  recipe.learning_rate = input.request->lr.value_or(defaults.learning_rate);
  recipe.warmup = input.request->warmup.value_or(defaults.warmup);
  recipe.weight_decay = input.request->weight_decay.value_or(defaults.weight_decay);
  if (!input.weights && input.run.model.experts() > 0) balance_new_routers(input);
}

}  // namespace caravan::run
