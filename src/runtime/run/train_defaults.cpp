#include "runtime/run/train_defaults.h"

#include <cmath>

#include "model/totals.h"

namespace caravan::run {
namespace {

struct Usual {
  double learning_rate;
  int warmup;
  double weight_decay;
};

double to_two_digits(double value) { return std::stod(fmt::format("{:.1e}", value)); }

/// The rate is a fit to GPT-3's, from 6e-4 at 125M parameters to 6e-5 at 175B (arXiv 2005.14165, table 2.1). The
/// longest warm-up and the decay are Llama 2's (arXiv 2307.09288).
Usual for_pretraining(const train::Run& run) {
  const auto active = static_cast<double>(model::count_parameters(run.model).active);
  return {to_two_digits(std::min(0.3 / std::cbrt(active), 1e-3)), std::min(run.recipe.steps / 20, 2000), 0.1};
}

/// QLoRA's recipe (github.com/artidoro/qlora), which halves the rate beyond the models of 13B. Full tuning takes a
/// tenth of LoRA's rate, as in TRL.
Usual for_fine_tuning(const train::Run& run) {
  const bool large = model::count_parameters(run.model).total > 15'000'000'000;
  return {(run.settings.lora ? 2e-4 : 2e-5) / (large ? 2 : 1), static_cast<int>((run.recipe.steps * 3L + 99) / 100), 0};
}

void balance_new_routers(const cli::Arguments& arguments, TrainInput& input) {
  train::Run& run = input.run;
  const model::Balancing balancing =
      model::default_balancing(run.settings.gating, model::Start::Seed,
                               arguments.has("--bias-rate") ? std::optional(run.balance.bias_rate) : std::nullopt);
  run.balance.bias_rate = balancing.bias_rate;
  if (!arguments.has("--aux-loss")) run.settings.aux_loss = balancing.aux_loss;
}

}  // namespace

void choose_defaults(const cli::Arguments& arguments, TrainInput& input) {
  train::Recipe& recipe = input.run.recipe;
  const Usual usual = input.weights ? for_fine_tuning(input.run) : for_pretraining(input.run);
  if (!arguments.has("--lr")) recipe.learning_rate = usual.learning_rate;
  if (!arguments.has("--warmup")) recipe.warmup = usual.warmup;
  if (!arguments.has("--weight-decay")) recipe.weight_decay = usual.weight_decay;
  if (!input.weights && input.run.model.experts() > 0) balance_new_routers(arguments, input);
}

}  // namespace caravan::run
