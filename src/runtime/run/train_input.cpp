#include "runtime/run/train_input.h"

#include <filesystem>

#include "framework/rules.h"
#include "framework/settings.h"
#include "model/request.h"
#include "plan/plan_file.h"
#include "plan/replacing.h"
#include "runtime/nn/chunk.h"
#include "runtime/run/device.h"
#include "runtime/run/model_files.h"
#include "runtime/run/resume.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/teacher.h"
#include "runtime/run/train_data.h"
#include "runtime/run/train_recipe.h"
#include "search/space.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

using Train = TrainSettings;

void read_balance(const Train& given, train::Run& run) {
  run.model_args.aux_loss = given.aux_loss.value_or(run.model_args.aux_loss);
  run.model_args.capacity_factor = given.capacity_factor;
  run.balance.bias_rate = given.bias_rate;
  if (run.balance.bias_rate > 0 && run.model.experts() > 0) run.model_args.router_bias = true;
  if (given.balance == Balance::Off && given.redundant_experts > 0)
    throw InputError("--spare-slots needs --balance auto");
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
  if (planned.optimizer != framework::Optimizer::AdamW) request.fill(&Train::optimizer, planned.optimizer);
  if (!planned.overlap) request.fill(&Train::overlap, false);
  if (planned.dispatch) request.fill(&Train::dispatch, planned.dispatch);
  request.fill(&Train::precision, planned.precision);
}

framework::SoftwareRequest software_request(const TrainRequest& request) {
  using framework::Software;
  Partial<Software> given;
  given.set(&Software::method, request->method).set(&Software::overlap, request->overlap);
  given.set(&Software::dispatch, request->dispatch).set(&Software::optimizer, request->optimizer);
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
    throw InputError("--method lora adapts stored weights, so MODEL must be a folder with safetensors{}",
                     input.parent ? "; caravan checkpoint export writes one" : "");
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
    if (target == framework::kAllTargets || target == framework::kExpertsTarget) continue;
    bool found = false;
    whole_model.for_each_piece([&](const nn::Piece& piece, const nn::Parameter&, const at::Tensor&) {
      found = found || (piece.places.empty() && piece.name.ends_with(fmt::format(".{}.lora_A.weight", target)));
    });
    if (!found)
      throw InputError(
          "--lora-targets names {}, which no projection outside the routed experts has; name those as experts", target);
  }
}

/// A checkpoint has the tensors of one method.
void require_parents_method(const TrainInput& input) {
  const SavedRun& parent = input.parent.value();
  if (lora_json(parent.model_args(input.run.model).lora).on_one_line() ==
      lora_json(input.run.model_args.lora).on_one_line())
    return;
  throw InputError(
      "{} was trained with another --method or other LoRA settings. To start from it all the same, write it as a "
      "folder with caravan checkpoint export{}",
      parent.path().string(), parent.is_adapter() ? ", and merge that into its base" : "");
}

void check_saving(const TrainInput& input) {
  if (input.saves_quantised() && (!input.weights || !input.weights->is_quantised() || input.run.model_args.lora))
    throw InputError("--save-type quantised needs a MODEL in FP8 or MXFP4, and --method full");
  if (input.request->milestone_every && !input.saves())
    throw InputError("--milestone-every needs checkpoints, but --checkpoint-every is 0");
}

/// The model, the job and how they are run. It reads no weights.
void read_job(const model::Config& config, int ranks, const std::optional<plan::PlanFile>& planned, TrainInput& input) {
  const Train& given = *input.request;
  train::Run& run = input.run;
  input.config_json = config.fields.to_json();
  run.job = {ranks, given.seq.value(), given.global_batch.value()};
  run.model_args = nn::read_model_args(config, run.model, run.job.seq);
  if (input.parent) run.model_args.router_bias = input.parent->has_router_bias();
  // A plan that was priced without them is run without them.
  if (planned && planned->problem.model.mtp_layers.empty() && !run.model.mtp_layers.empty())
    input.request.fill(&Train::mtp, false);
  read_balance(given, run);
  read_recipe(given, run);
  read_software(input);
}

}  // namespace

at::ScalarType TrainInput::save_type() const {
  if (request->save_type && !saves_quantised()) return scalar_type_of(*request->save_type);
  if (run.model_args.lora) return at::kFloat;
  return weights ? weights->type() : parent ? parent->save_type() : run.type;
}

TrainInput read_train_input(const TrainRequest& request, int ranks, nn::Purpose purpose) {
  if (ranks > 1) refuse_streams(request);
  const bool trains = purpose == nn::Purpose::Training;
  TrainInput input{.request = request, .parent = SavedRun::at(request->model), .out = request->out};
  const Train& given = *input.request;
  const auto planned = given.plan ? std::optional(plan::read_plan_file(*given.plan)) : std::nullopt;
  if (planned) adopt_plan(planned->problem, input);
  if (input.parent) inherit_recipe(*input.parent, input.request, trains);
  const ModelFiles files(given, input.parent);
  if (trains && (!given.seq || !given.global_batch))
    throw InputError("{} is required, unless --plan gives it", given.seq ? "--global-batch" : "--seq");

  train::Run& run = input.run;
  run.model = model::read_model(files.config());
  input.request.fill(&Train::seq, model::choose_seq({}, run.model));
  read_job(files.config(), ranks, planned, input);
  run.model_args.purpose = purpose;
  const layout::LayoutChoices choices = planned ? planned->layout_for(run.model, run.job) : given.layout;
  settle_mtp_layers(input);
  read_layout(choices, input);

  const std::string tokenizer_folder = files.open(input);
  read_layout(choices, input);  // the weights may have changed the model
  read_lora(input);
  if (input.parent) require_parents_method(input);
  if (trains && run.model_args.router_bias && !run.model_args.gating.biased) {
    input.warnings.push_back(
        fmt::format("the routers' biases are saved with the model, but transformers' {} ignores "
                    "them, and so will route a little differently",
                    run.model.family));
  }
  if (given.trace) RunFolder::check_trace(input.out, *given.trace);
  check_saving(input);
  read_data(tokenizer_folder, input);
  // Both take flash attention in place of cuDNN's.
  if (input.deterministic || input.data->separate()) input.software.framework.design.native_attention = false;
  if (!trains) return input;
  if (given.teacher) read_teacher(files.teacher_folder(given), input);
  choose_defaults(input);
  files.prepare_result(input);
  input.watching = choose_watching(input.request, run.recipe.steps, *input.data, input.saves());
  return input;
}

}  // namespace caravan::run
