#include "runtime/run/train_input.h"

#include <filesystem>

#include "cli/options.h"
#include "framework/rules.h"
#include "plan/plan_file.h"
#include "runtime/nn/stage.h"
#include "runtime/run/device.h"
#include "runtime/run/model_files.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/train_data.h"
#include "runtime/run/train_defaults.h"
#include "search/space.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

train::Recipe read_recipe(const cli::Arguments& arguments) {
  constexpr int kMaxSteps = 1'000'000'000;
  train::Recipe recipe;
  recipe.steps = arguments.count("--steps", 1, kMaxSteps).value_or(recipe.steps);
  recipe.learning_rate = arguments.number("--lr", 0, 1e6).value_or(recipe.learning_rate);
  recipe.schedule = arguments.choice<train::LrSchedule>("--lr-schedule").value_or(recipe.schedule);
  recipe.warmup = arguments.count("--warmup", 0, kMaxSteps).value_or(recipe.warmup);
  recipe.weight_decay = arguments.number("--weight-decay", 0, 1e3).value_or(recipe.weight_decay);
  recipe.clip = arguments.number("--clip", 0, 1e30).value_or(recipe.clip);
  recipe.seed = arguments.large_count("--seed", 0, std::int64_t{1} << 53).value_or(0);
  recipe.path = arguments.choice<kernels::Path>("--kernels").value_or(recipe.path);
  return recipe;
}

void read_balance(const cli::Arguments& arguments, TrainInput& input) {
  train::Run& run = input.run;
  run.settings.aux_loss = arguments.number("--aux-loss", 0, 1e3).value_or(run.settings.aux_loss);
  run.settings.capacity_factor = arguments.number("--capacity-factor", 0.01, 1e3);
  run.balance.bias_rate = arguments.number("--bias-rate", 0, 1e3).value_or(0);
  if (run.balance.bias_rate > 0 && run.model.experts() > 0) run.settings.router_bias = true;
  input.migrates = arguments.choice<Balance>("--balance") != Balance::Off;
  input.spare_slots = arguments.count("--spare-slots", 0, 64);
  if (!input.migrates && input.spare_slots > 0) throw InputError("--spare-slots needs --balance auto");
}

TrainInput::Saving read_saving(const cli::Arguments& arguments) {
  TrainInput::Saving saving;
  saving.failure_rate = arguments.number("--failure-rate", 1e-6, 1e9).value_or(saving.failure_rate);
  saving.failure_rate_given = arguments.has("--failure-rate");
  saving.keep = arguments.count("--keep-checkpoints", 1, 1'000'000).value_or(saving.keep);
  saving.keep_given = arguments.has("--keep-checkpoints");
  const std::string every(trim(arguments.text("--checkpoint-every").value_or("")));
  if (!every.empty() && std::string_view("snhd").find(every.back()) != std::string_view::npos) {
    saving.every_time = parse_seconds(every, "--checkpoint-every");
  } else {
    saving.every_steps = arguments.count("--checkpoint-every", 0, 1'000'000'000);
  }
  return saving;
}

void leave_out_predictors(const model::Config& config, TrainInput& input) {
  if (std::exchange(input.run.model.predictors, {}).empty()) return;
  input.warnings.emplace_back("the multi-token-prediction layers are left out: they are neither trained nor saved");
  input.config_json = Field::parse_json(R"({"num_nextn_predict_layers": 0})", "changes").over(config.fields).to_json();
}

void refuse_streams(const cli::Arguments& arguments) {
  for (const char* const name : {"MODEL", "--cluster", "--data", "--validation", "--chat-template"}) {
    for (const std::string& path : arguments.list(name)) {
      if (!is_read_once(path) && !is_read_once(fs::path(path) / "config.json")) continue;
      throw InputError("{} is {}, but every rank reads it, so it must be a regular file and not a stream", name, path);
    }
  }
}

void read_layout(const cli::Arguments& arguments, TrainInput& input) {
  train::Run& run = input.run;
  const layout::LayoutChoices choices = cli::read_planned_layout(arguments, run.model, run.job);
  input.layout_given = !choices.empty();
  if (input.layout_given) {
    run.layout = completed(choices, 0);
    framework::Rulebook(run.job, run.model, input.software.framework).require_legal(run.layout);
    return;
  }
  const estimate::Problem problem{run.model, {}, run.job, input.software};
  search::Space(problem, {}).require_layouts();
}

/// Flags that were left out take their values from the plan.
void adopt_planned_software(cli::Arguments& arguments, TrainInput& input) {
  const framework::Software planned = plan::read_plan_file(arguments["--plan"]).problem.software;
  if (planned.method != framework::Method::Full && !arguments.has("--method")) {
    arguments.set_default("--method", std::string(name_of(planned.method)));
    arguments.set_default("--lora-rank", std::to_string(planned.lora_rank));
    if (!planned.lora_targets.empty()) arguments.set_default("--lora-targets", join(planned.lora_targets));
  }
  if (planned.framework.name != "caravan") {
    input.warnings.push_back(
        fmt::format("the plan was made for {}; only its layout and method are taken", planned.framework.name));
    return;
  }
  if (planned.routing == framework::Routing::Capacity && !arguments.has("--capacity-factor"))
    input.warnings.emplace_back("the plan has --routing capacity, but without --capacity-factor no token is dropped");
  if (!arguments.toggle("--overlap").has_value() && !planned.overlap) arguments.set_default("--no-overlap", "");
  if (planned.dispatch) arguments.set_default("--dispatch", std::string(name_of(*planned.dispatch)));
  arguments.set_default("--precision", std::string(name_of(planned.precision)));
}

void read_software(cli::Arguments arguments, TrainInput& input) {
  if (arguments.has("--plan")) adopt_planned_software(arguments, input);
  const cluster::Accelerator device = choose_device(arguments, input);
  if (input.cluster && input.cluster->gpus > 0 && input.cluster->gpus < input.run.job.gpus) {
    throw InputError("{} describes {}, but the job has {}", arguments["--cluster"],
                     counted(input.cluster->gpus, "rank"), input.run.job.gpus);
  }
  arguments.set_default("--framework", "caravan");
  if (!input.migrates) arguments.set_default("--routing", "dropless");
  framework::Software& software = input.software = cli::read_software(arguments, device, input.run.model);
  input.run.overlap = software.overlap;
  input.run.loss_chunk = software.framework.design.loss_chunk_tokens_on(device.kind);
  choose_kernels(arguments, input);

  // The plain kernels store what the tuned ones never hold whole.
  const bool plain = input.run.recipe.path == kernels::Path::Plain;
  const bool windowed = std::ranges::any_of(input.run.model.layers, [](const model::Layer& layer) {
    const auto* const attention = std::get_if<model::Attention>(&layer.front());
    return attention != nullptr && attention->window > 0;
  });
  if (input.run.settings.attention_dropout > 0 || (plain && windowed))
    software.attention = framework::AttentionKernel::Eager;
  if (plain) {
    software.framework.design.fused_experts = software.framework.design.own_gpu_kernels = false;
    software.framework.footprint.logit = Bytes(16);
    software.loss_chunks = 1;
  }
}

void read_lora(const cli::Arguments& arguments, TrainInput& input) {
  const framework::Software& software = input.software;
  const auto alpha = arguments.number("--lora-alpha", 1e-6, 1e9);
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
  nn::Lora& lora = input.run.settings.lora.emplace(
      nn::Lora{software.lora_rank, alpha.value_or(2.0 * software.lora_rank), software.lora_targets});
  std::ranges::sort(lora.targets);
  nn::Parameters whole_model;
  nn::declare_whole_model(input.run.model, input.run.settings, whole_model);
  for (const std::string& target : lora.targets) {
    bool found = false;
    whole_model.for_each_piece([&](const nn::Piece& piece, const nn::Parameter&, const at::Tensor&) {
      found = found || piece.name.ends_with(fmt::format(".{}.lora_A.weight", target));
    });
    if (!found)
      throw InputError("--lora-targets names {}, which only routed experts have; they take no adapter", target);
  }
}

}  // namespace

TrainInput read_train_input(const cli::Arguments& arguments, int ranks) {
  if (ranks > 1) refuse_streams(arguments);
  const ModelFiles files(arguments);
  const model::Config& config = files.config();
  TrainInput input{.config_json = config.fields.to_json(), .out = arguments["--out"]};
  train::Run& run = input.run;
  run.model = model::read_model(config);
  run.job = {ranks, cli::read_seq(arguments, run.model),
             arguments.count("--global-batch", 1, layout::kMaxGlobalBatch).value()};
  run.settings = nn::read_settings(config, run.model, run.job.seq);
  leave_out_predictors(config, input);
  read_balance(arguments, input);
  run.recipe = read_recipe(arguments);
  read_software(arguments, input);
  read_layout(arguments, input);

  const std::string tokenizer_folder = files.open(arguments, input);
  read_lora(arguments, input);
  if (run.settings.router_bias && !run.settings.gating.biased) {
    input.warnings.push_back(
        fmt::format("the routers' biases are saved with the model, but transformers' {} ignores "
                    "them, and so will route a little differently",
                    run.model.family));
  }
  input.fresh = arguments.has("--fresh");
  input.saving = read_saving(arguments);
  input.words = arguments.words();
  input.trace = arguments.text("--trace");
  if (input.trace) RunFolder::check_trace(input.out, *input.trace);
  read_data(arguments, tokenizer_folder, input);
  choose_defaults(arguments, input);
  files.prepare_result(arguments, input);
  // Both take flash attention in place of cuDNN's.
  if (input.deterministic || input.data->separate()) input.software.framework.design.native_attention = false;
  return input;
}

TrainInput read_train_input(const TrainRequest& request, int ranks) {
  TrainRequest copy = request;
  cli::Values values;
  for (const Setting& setting : Settings(copy)) {
    if (!setting.is_given()) continue;
    const std::vector<std::string> words = setting.typed_value();
    values[setting.flag()] = setting.takes_words() ? cli::Arguments::packed(words) : words.front();
  }
  return read_train_input(cli::Arguments({}, values), ranks);
}

}  // namespace caravan::run
