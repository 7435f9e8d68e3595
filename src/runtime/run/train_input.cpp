#include "runtime/run/train_input.h"

#include <cmath>
#include <filesystem>

#include "framework/rules.h"
#include "framework/settings.h"
#include "model/totals.h"
#include "plan/plan_file.h"
#include "plan/replacing.h"
#include "runtime/nn/chunk.h"
#include "runtime/run/device.h"
#include "runtime/run/model_files.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/train_data.h"
#include "search/space.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

using Train = TrainSettings;

void read_recipe(const Train& given, train::Recipe& recipe) {
  recipe.steps = given.steps.value_or(recipe.steps);
  recipe.schedule = given.lr_schedule;
  recipe.clip = given.clip;
  recipe.seed = given.seed;
}

void read_balance(const Train& given, train::Run& run) {
  run.model_args.aux_loss = given.aux_loss.value_or(run.model_args.aux_loss);
  run.model_args.capacity_factor = given.capacity_factor;
  run.balance.bias_rate = given.bias_rate;
  if (run.balance.bias_rate > 0 && run.model.experts() > 0) run.model_args.router_bias = true;
  if (given.balance == Balance::Off && given.redundant_experts > 0)
    throw InputError("--spare-slots needs --balance auto");
}

void leave_out_mtp_layers(const model::Config& config, TrainInput& input) {
  if (std::exchange(input.run.model.mtp_layers, {}).empty()) return;
  input.warnings.emplace_back("the multi-token-prediction layers are left out: they are neither trained nor saved");
  input.config_json = Field::parse_json(R"({"num_nextn_predict_layers": 0})", "changes").over(config.fields).to_json();
}

void refuse_streams(TrainRequest request) {
  for (const auto& [flag, path] : plan::inputs_of(Settings(request))) {
    if (!is_read_once(path) && !is_read_once(path / "config.json")) continue;
    throw InputError("{} is {}, but every rank reads it, so it must be a regular file and not a stream", flag,
                     path.string());
  }
}

void read_layout(const layout::LayoutChoices& choices, TrainInput& input) {
  train::Run& run = input.run;
  input.layout_given = !choices.empty();
  if (input.layout_given) {
    run.layout = completed(choices, 0);
    framework::Rulebook(run.job, run.model, input.software.framework).require_legal(run.layout);
    return;
  }
  const estimate::Problem problem{run.model, {}, run.job, input.software};
  search::Space(problem, {}).require_layouts();
}

/// Settings that were left out take their values from the plan.
void adopt_plan(const estimate::Problem& problem, TrainInput& input) {
  TrainRequest& request = input.request;
  const framework::Software& planned = problem.software;
  request.fill(&Train::seq, problem.job.seq).fill(&Train::global_batch, problem.job.global_batch);
  if (planned.method != framework::Method::Full && !request.has(&Train::method)) {
    request.set(&Train::method, planned.method).fill(&Train::lora_rank, planned.lora_rank);
    if (!planned.lora_targets.empty()) request.fill(&Train::lora_targets, planned.lora_targets);
  }
  if (planned.framework.name != "caravan") {
    input.warnings.push_back(
        fmt::format("the plan was made for {}; only its layout and method are taken", planned.framework.name));
    return;
  }
  if (planned.routing == framework::Routing::Capacity && !request->capacity_factor)
    input.warnings.emplace_back("the plan has --routing capacity, but without --capacity-factor no token is dropped");
  if (!planned.overlap) request.fill(&Train::overlap, false);
  if (planned.dispatch) request.fill(&Train::dispatch, planned.dispatch);
  request.fill(&Train::precision, planned.precision);
}

framework::SoftwareRequest software_request(const TrainRequest& request) {
  using framework::Software;
  Partial<Software> given;
  given.set(&Software::method, request->method).set(&Software::overlap, request->overlap);
  given.set(&Software::dispatch, request->dispatch);
  if (request->precision) given.set(&Software::precision, *request->precision);
  if (request.has(&Train::lora_rank)) given.set(&Software::lora_rank, request->lora_rank);
  if (request.has(&Train::lora_targets)) given.set(&Software::lora_targets, request->lora_targets);
  if (request->balance == Balance::Off) given.set(&Software::routing, framework::Routing::Dropless);
  return {"caravan", given};
}

void read_software(TrainInput& input) {
  const cluster::Accelerator device = choose_device(input);
  if (input.cluster && input.cluster->gpus > 0 && input.cluster->gpus < input.run.job.gpus) {
    throw InputError("{} describes {}, but the job has {}", input.request->cluster.value(),
                     counted(input.cluster->gpus, "rank"), input.run.job.gpus);
  }
  framework::Software& software = input.software =
      choose_software(software_request(input.request), device, input.run.model);
  input.run.overlap = software.overlap;
  input.run.loss_chunk = software.framework.design.loss_chunk_tokens_on(device.kind);
  choose_kernels(input);

  // The plain kernels store what the tuned ones never hold whole.
  const bool plain = input.run.recipe.path == kernels::Path::Plain;
  const bool windowed = std::ranges::any_of(input.run.model.layers, [](const model::Layer& layer) {
    const auto* const attention = std::get_if<model::Attention>(&layer.front());
    return attention != nullptr && attention->window > 0;
  });
  if (input.run.model_args.attention_dropout > 0 || (plain && windowed))
    software.attention = framework::AttentionKernel::Eager;
  if (plain) {
    software.framework.design.fused_experts = software.framework.design.own_gpu_kernels = false;
    software.framework.footprint.logit = Bytes(16);
    software.loss_chunks = 1;
  }
}

void read_lora(TrainInput& input) {
  const framework::Software& software = input.software;
  const auto alpha = input.request->lora_alpha;
  if (software.method == framework::Method::Full) {
    if (alpha) throw InputError("--lora-alpha needs --method lora");
    return;
  }
  if (!input.weights)
    throw InputError("--method lora adapts stored weights, so MODEL must be a folder with safetensors");
  if (std::error_code ignored; fs::equivalent(input.weights->folder(), RunFolder::model_path(input.out), ignored)) {
    throw InputError("the adapter would take the place of {}, which is its base; name another --out",
                     input.weights->folder());
  }
  if (input.run.balance.bias_rate > 0)
    throw InputError("--bias-rate changes the routers, which an adapter cannot hold");
  nn::Lora& lora = input.run.model_args.lora.emplace(
      nn::Lora{software.lora_rank, alpha.value_or(2.0 * software.lora_rank), software.lora_targets});
  std::ranges::sort(lora.targets);
  nn::Parameters whole_model;
  nn::declare_whole_model(input.run.model, input.run.model_args, whole_model);
  for (const std::string& target : lora.targets) {
    bool found = false;
    whole_model.for_each_piece([&](const nn::Piece& piece, const nn::Parameter&, const at::Tensor&) {
      found = found || piece.name.ends_with(fmt::format(".{}.lora_A.weight", target));
    });
    if (!found)
      throw InputError("--lora-targets names {}, which only routed experts have; they take no adapter", target);
  }
}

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

/// Fills in the rate, the warm-up, the weight decay and the experts' balancing that were not given, as the job needs
/// them. `input` has its weights, its adapters and its steps. docs/training.md has the sources.
void choose_defaults(TrainInput& input) {
  train::Recipe& recipe = input.run.recipe;
  const Defaults defaults = input.weights ? for_fine_tuning(input.run) : for_pretraining(input.run);
  recipe.learning_rate = input.request->lr.value_or(defaults.learning_rate);
  recipe.warmup = input.request->warmup.value_or(defaults.warmup);
  recipe.weight_decay = input.request->weight_decay.value_or(defaults.weight_decay);
  if (!input.weights && input.run.model.experts() > 0) balance_new_routers(input);
}

}  // namespace

TrainInput read_train_input(const TrainRequest& request, int ranks) {
  if (ranks > 1) refuse_streams(request);
  TrainInput input{.request = request, .out = request->out};
  const Train& given = *input.request;
  const auto planned = given.plan ? std::optional(plan::read_plan_file(*given.plan)) : std::nullopt;
  if (planned) adopt_plan(planned->problem, input);
  if (!given.seq || !given.global_batch)
    throw InputError("{} is required, unless --plan gives it", given.seq ? "--global-batch" : "--seq");

  const ModelFiles files(given);
  const model::Config& config = files.config();
  input.config_json = config.fields.to_json();
  train::Run& run = input.run;
  run.model = model::read_model(config);
  run.job = {ranks, *given.seq, *given.global_batch};
  run.model_args = nn::read_model_args(config, run.model, run.job.seq);
  leave_out_mtp_layers(config, input);
  read_balance(given, run);
  read_recipe(given, run.recipe);
  read_software(input);
  read_layout(planned ? planned->layout_for(run.model, run.job) : given.layout, input);

  const std::string tokenizer_folder = files.open(input);
  read_lora(input);
  if (run.model_args.router_bias && !run.model_args.gating.biased) {
    input.warnings.push_back(
        fmt::format("the routers' biases are saved with the model, but transformers' {} ignores "
                    "them, and so will route a little differently",
                    run.model.family));
  }
  if (given.trace) RunFolder::check_trace(input.out, *given.trace);
  read_data(tokenizer_folder, input);
  choose_defaults(input);
  files.prepare_result(input);
  // Both take flash attention in place of cuDNN's.
  if (input.deterministic || input.data->separate()) input.software.framework.design.native_attention = false;
  input.watching = choose_watching(input.request, run.recipe.steps, *input.data, input.saves());
  return input;
}

}  // namespace caravan::run
