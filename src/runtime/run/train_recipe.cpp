#include "runtime/run/train_recipe.h"

#include <cmath>

#include "model/totals.h"

namespace caravan::run {
namespace {

using Train = TrainSettings;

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
  return {(run.model_args.lora ? 2e-4 : 2e-5) / (large ? 2 : 1), static_cast<int>((run.recipe.steps * 3L + 99) / 100),
          0};
}

void balance_new_routers(TrainInput& input) {
  train::Run& run = input.run;
  const model::Balancing balancing =
      model::default_balancing(run.model_args.gating, model::Start::Seed, input.request[&TrainSettings::bias_rate]);
  run.balance.bias_rate = balancing.bias_rate;
  run.model_args.aux_loss = input.request->aux_loss.value_or(balancing.aux_loss);
}

/// The rate goes on from where it was, and needs no warm-up unless it rises or the optimizer starts anew.
Defaults for_next_stage(const TrainInput& input) {
  Defaults defaults = for_pretraining(input.run);
  const std::optional<double> before = input.parent.value().learning_rate();
  const std::optional<double> given = input.request->lr;
  if (!given && before.value_or(0) == 0) {
    throw InputError("--lr is required, since {} {}", input.parent->path().string(),
                     before ? "ended at a rate of 0" : "does not record its rate");
  }
  defaults.learning_rate = before.value_or(0);
  if (input.takes_parents_state() && given.value_or(0) <= defaults.learning_rate) defaults.warmup = 0;
  return defaults;
}

void refuse_idle_settings(const TrainInput& input) {
  const TrainRequest& request = input.request;
  const train::Run& run = input.run;
  // What a parent hands on is given too, and may no longer apply.
  const auto is_typed = [&](const auto& field) { return request.origin_of(field) > Origin::EarlierRun; };
  const bool is_dense = run.model.experts() == 0;
  const bool is_constant = run.recipe.schedule == train::LrSchedule::Constant;
  for (const auto& [flag, is_idle, need] :
       {std::tuple{"--muon-momentum", is_typed(request->muon_momentum) && !run.recipe.uses_muon(), "--optimizer muon"},
        {"--min-lr", is_typed(request->min_lr) && is_constant, "an --lr-schedule that falls"},
        {"--decay-steps", is_typed(request->decay_steps) && is_constant, "an --lr-schedule that falls"},
        {"--router-z-loss", is_typed(request->router_z_loss) && request->router_z_loss > 0 && is_dense,
         "a model with experts"},
        {"--freeze-router", is_typed(request->freeze_router) && is_dense, "a model with experts"},
        {"--mtp-loss", is_typed(request->mtp_loss) && run.model.mtp_layers.empty(), "multi-token-prediction layers"},
        {"--distill-weight", is_typed(request->distill_weight) && request->distill_weight > 0 && !request->teacher,
         "--teacher"},
        {"--teacher", request->teacher && request->distill_weight == 0, "a --distill-weight above 0"},
        {"--distill-temperature", is_typed(request->distill_temperature) && !request->teacher, "--teacher"}}) {
    if (is_idle) throw InputError("{} needs {}", flag, need);
  }
}

}  // namespace

void inherit_recipe(const SavedRun& parent, TrainRequest& request, bool trains) {
  Partial<Train> earlier = parent.settings();
  const auto inherit = [&](auto... fields) {
    const auto one = [&](auto field) {
      if (!request.has(field) && earlier.has(field)) request.set(field, (*earlier).*field, Origin::EarlierRun);
    };
    (one(fields), ...);
  };
  inherit(&Train::seq, &Train::global_batch, &Train::seed, &Train::shuffle, &Train::optimizer, &Train::adam_beta1,
          &Train::adam_beta2, &Train::adam_eps, &Train::muon_momentum, &Train::weight_decay, &Train::clip,
          &Train::z_loss, &Train::router_z_loss, &Train::mtp_loss, &Train::aux_loss, &Train::bias_rate,
          &Train::freeze_router, &Train::method, &Train::lora_rank, &Train::lora_alpha, &Train::lora_targets,
          &Train::separate_documents);
  if (!request->tokenizer) inherit(&Train::chat_template);
  if (trains) inherit(&Train::capacity_factor, &Train::validation);
  if (trains && request->distill_weight > 0)
    inherit(&Train::teacher, &Train::distill_weight, &Train::distill_temperature);
  if (earlier->names_bytes()) inherit(&Train::tokenizer);
  if (const std::string tokenizer = parent.companions().tokenizer; !tokenizer.empty() && !request->tokenizer)
    request.set(&Train::tokenizer, tokenizer, Origin::EarlierRun);
}

void read_recipe(const Train& given, train::Run& run) {
  train::Recipe& recipe = run.recipe;
  recipe.steps = given.steps.value_or(recipe.steps);
  recipe.schedule = given.lr_schedule;
  recipe.decay_steps = given.decay_steps;
  recipe.clip = given.clip;
  recipe.seed = given.seed;
  recipe.optimizer = given.optimizer;
  recipe.beta1 = given.adam_beta1;
  recipe.beta2 = given.adam_beta2;
  recipe.epsilon = given.adam_eps;
  recipe.momentum = given.muon_momentum;
  run.model_args.objective = {given.z_loss, given.router_z_loss, given.mtp_loss,
                              given.teacher ? given.distill_weight : 0, given.distill_temperature};
  run.model_args.freezes_routers =
      given.freeze_router && given.method == framework::Method::Full && run.model.experts() > 0;
}

void choose_defaults(TrainInput& input) {
  refuse_idle_settings(input);
  const Train& given = *input.request;
  train::Recipe& recipe = input.run.recipe;
  const Defaults defaults = input.parent    ? for_next_stage(input)
                            : input.weights ? for_fine_tuning(input.run)
                                            : for_pretraining(input.run);
  recipe.learning_rate = given.lr.value_or(defaults.learning_rate);
  recipe.warmup = given.warmup.value_or(defaults.warmup);
  recipe.weight_decay = given.weight_decay.value_or(defaults.weight_decay);
  if (given.min_lr > recipe.learning_rate)
    throw InputError("--min-lr {:g} is above the peak rate of {:g}", given.min_lr.value_or(0), recipe.learning_rate);
  if (given.min_lr && recipe.learning_rate > 0) recipe.floor = *given.min_lr / recipe.learning_rate;
  if (input.takes_parents_state()) recipe.earlier_updates = input.parent.value().updates();
  if (!input.weights && !input.parent && input.run.model.experts() > 0) balance_new_routers(input);
}

}  // namespace caravan::run
