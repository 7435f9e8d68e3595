#include "run/request.h"

#include <cmath>

#include "cost/goodput/request.h"
#include "layout/settings.h"
#include "model/request.h"
#include "plan/trace.h"

namespace caravan::run {
namespace {

void list_job(Settings& settings, TrainSettings& request) {
  settings.group("Job");
  model::list_model(settings, request.model)
      .help("A config.json or its folder, a preset, a Hugging Face id, or another run's checkpoint to go on from");
  settings.add("--out", request.out, "PATH", "A folder for metrics, checkpoints and the model; a run in it is resumed")
      .required();
  model::list_seq(settings, request.seq).help("Tokens in a sequence; a new run needs it, or --plan").by_default("");
  settings.add("--global-batch", request.global_batch, "N", "Sequences in a step; a new run needs it, or --plan")
      .range(1, layout::kMaxGlobalBatch);
  settings.add("--seed", request.seed, "N", "For the starting weights and the order of the data").range(0, 0x1p53);
  settings.add("--from-scratch", request.from_scratch, "",
               "Start from random weights, although MODEL has stored ones or should have");
  settings.add("--no-mtp", request.mtp, "", "Train and save the model without its multi-token-prediction layers");
}

void list_data(Settings& settings, TrainSettings& request) {
  settings.group("Data");
  settings.add("--data", request.data, "PATH...", "Texts, chats, tables, .bin/.idx shards, or folders of them")
      .input()
      .required();
  settings
      .add("--blend", request.blend, "LIST",
           "A weight for each path of --data, such as 7,2,1, to take them by those shares")
      .range(1e-9, 1e18)
      .by_default("they are joined end to end");
  settings.add("--steps", request.steps, "N", "Optimizer steps")
      .range(1, kMaxSteps)
      .alternative_to("--epochs")
      .alternative_to("--tokens");
  settings.add("--epochs", request.epochs, "X", "Passes over the data, instead of --steps")
      .range(1e-9, 1e9)
      .alternative_to("--steps")
      .alternative_to("--tokens");
  goodput::list_tokens(settings, request.tokens, "Tokens to train on, such as 20B, instead of --steps")
      .alternative_to("--steps")
      .alternative_to("--epochs");
  settings
      .add("--validation", request.validation, "PATH|X...",
           "Data that is never trained on, or a fraction of --data to hold out")
      .input();
  settings.add("--no-shuffle", request.shuffle, "", "Take the samples in the order of the data");
  settings.add("--[no-]separate-documents", request.separate_documents, "", "Keep attention inside each document")
      .by_default("on for chats, otherwise off");
  settings.add("--read-ahead", request.read_ahead, "STEPS", "Steps that are read in the background").range(0, 1024);
  data::list_tokenizing(settings, request, request.shard_size);
}

void list_devices(Settings& settings, TrainSettings& request) {
  settings.group("Machine");
  list_ranks(settings, request, "1");
  list_threads(settings, request);
  list_device(settings, request).by_default("cuda, if there is a GPU");
  settings.add("--cluster", request.cluster, "PATH", "Predict from this cluster file or preset instead of a probe")
      .preset("clusters");
  settings.add("--precision", request.precision, "TYPE", "fp32, or bf16 with fp32 master weights")
      .choices({"fp32", "bf16"})
      .by_default("bf16 on a GPU, fp32 on a CPU");
}

void list_machine(Settings& settings, TrainSettings& request) {
  list_devices(settings, request);
  settings.add("--kernels", request.kernels, "KIND",
               "tuned (for fp32 on the CPU), fused (otherwise), or plain for their definitions");
  settings.add("--deterministic", request.deterministic, "",
               "On a GPU, take slower attention that repeats bit for bit, as all else does");
  settings
      .add("--dispatch", request.dispatch, "KIND",
           "flat, dedup, as-routed, or auto for the one that is predicted to be faster")
      .choices({"flat", "dedup", "as-routed", "auto"})
      .by_default("auto");
  settings.add("--[no-]overlap", request.overlap, "", "Communicate behind computing");
  list_timeout(settings, request);
}

void list_layout(Settings& settings, TrainSettings& request) {
  const std::size_t first = settings.size();
  layout::list_choices(settings, request.layout, "with none, the planner chooses; with any, degrees left out are 1");
  for (std::size_t i = first; i < settings.size(); ++i) settings.edit(settings[i].name).settled_by("--plan");
  settings.edit("--order").help("Only tp-dp-pp");
  settings.edit("--offload").help("Only none");
  settings.edit("--recompute").help("none, selective (each feed-forward block) or full");
  settings
      .add("--plan", request.plan, "PLAN.json",
           "Take the layout, and any of the job that is left out, from a saved plan")
      .input();
}

void list_optimizer(Settings& settings, TrainSettings& request) {
  settings.group("Optimizer");
  settings
      .add("--optimizer", request.optimizer, "NAME",
           "adamw, or muon for the layers' projections and AdamW for the rest")
      .choices({"adamw", "muon"});
  settings.add("--lr", request.lr, "X", "Peak learning rate")
      .range(0, 1e6)
      .by_default("from a seed by size, at most 1e-3; full tuning 2e-5; LoRA 2e-4");
  settings.add("--lr-schedule", request.lr_schedule, "NAME", "{}");
  settings.add("--warmup", request.warmup, "N", "Steps of linear warm-up")
      .range(0, kMaxSteps)
      .by_default("from a seed 5% of the run, at most 2,000; otherwise 3%");
  settings
      .add("--decay-steps", request.decay_steps, "N", "Steps that the rate falls for: cosine's first, or wsd's last")
      .range(1, kMaxSteps)
      .by_default("cosine all after the warm-up; wsd a fifth of the run");
  settings.add("--min-lr", request.min_lr, "X", "What it falls to").range(0, 1e6).by_default("a tenth of --lr");
  settings.add("--weight-decay", request.weight_decay, "X", "For weights of two or more dimensions")
      .range(0, 1e3)
      .by_default("from a seed 0.1, otherwise 0");
  settings.add("--clip", request.clip, "X", "Largest global gradient norm; 0 for no clipping");
  settings.add("--adam-beta1", request.adam_beta1, "X", "Decay of the gradients' mean").range(0, 0.999999);
  settings.add("--adam-beta2", request.adam_beta2, "X", "Decay of the mean of their squares").range(0, 0.999999);
  settings.add("--adam-eps", request.adam_eps, "X", "Added to the root of that").range(1e-30, 1);
  settings.add("--muon-momentum", request.muon_momentum, "X", "Decay of Muon's momentum").range(0, 0.999999);
}

void list_loss(Settings& settings, TrainSettings& request) {
  settings.group("Loss");
  settings.add("--z-loss", request.z_loss, "X", "Weight of the logits' squared log-sum-exp; PaLM had 1e-4")
      .range(0, 1e3);
  settings.add("--router-z-loss", request.router_z_loss, "X", "The same for the routers; ST-MoE had 1e-3")
      .range(0, 1e3);
  settings.add("--mtp-loss", request.mtp_loss, "X", "Weight of the multi-token-prediction layers' loss")
      .range(1e-9, 1e3);
  settings.add("--teacher", request.teacher, "MODEL", "Distil from this model, which runs forward on the same ranks")
      .input();
  settings
      .add("--distill-weight", request.distill_weight, "X", "The teacher's share of the loss; the data has the rest")
      .range(0, 1);
  settings.add("--distill-temperature", request.distill_temperature, "X", "Softens both models' probabilities")
      .range(0.01, 100);
}

void list_fine_tuning(Settings& settings, TrainSettings& request) {
  settings.group("Fine-tuning");
  settings.add("--method", request.method, "NAME", "full, or lora to train an adapter on frozen weights")
      .choices({"full", "lora"});
  settings.add("--lora-rank", request.lora_rank, "N", "Of each adapter").range(1, 1 << 16);
  settings.add("--lora-alpha", request.lora_alpha, "X", "An adapter's result counts X / rank times")
      .range(1e-6, 1e9)
      .by_default("twice the rank");
  settings
      .add("--lora-targets", request.lora_targets, "LIST",
           "Such as q_proj,v_proj; experts for the routed experts, and all for the rest")
      .by_default("all");
  settings.add("--freeze-router", request.freeze_router, "", "Keep the routers as they are, while all else trains");
  settings.add("--save-type", request.save_type, "TYPE", "Of the saved weights: {}, which is MODEL's FP8 or MXFP4")
      .by_default("the type that they came in, 16 bits if that was quantised; from a seed, --precision");
}

void list_balance(Settings& settings, TrainSettings& request) {
  settings.group("Balance");
  settings.add("--aux-loss", request.aux_loss, "X", "Weight of the balancing loss")
      .range(0, 1e3)
      .by_default("the config's; from a seed, some balancing is always on");
  settings.add("--bias-rate", request.bias_rate, "X", "Step of the bias that steers tokens from busy experts")
      .range(0, 1e3)
      .by_default("0.001 for DeepSeek from a seed, otherwise 0");
  settings
      .add("--capacity-factor", request.capacity_factor, "X",
           "Drop an expert's choices beyond X times a sequence's mean")
      .range(0.01, 1e3)
      .by_default("none are dropped");
  settings.add("--balance", request.balance, "MODE", "auto moves and copies experts where that pays; off leaves them");
  settings.add("--spare-slots", request.redundant_experts, "N", "Copies of experts that a rank may hold in each layer")
      .range(0, 64)
      .by_default("1, if memory allows");
}

void list_checkpoints(Settings& settings, TrainSettings& request) {
  settings.group("Checkpoints");
  settings.add("--checkpoint-every", request.checkpoint_every, "STEPS", "Or a time, such as 10min; 0 for none")
      .by_default("from a save's time and --failure-rate");
  settings.add("--keep-checkpoints", request.keep_checkpoints, "N", "The newest that are kept").range(1, 1e6);
  settings
      .add("--milestone-every", request.milestone_every, "STEPS", "Also save at these steps, and never remove those")
      .range(1, kMaxSteps);
  goodput::list_failure_rate(settings, request.failure_rate);
  settings.add("--restarts", request.restarts, "N", "Start again from the last checkpoint when a rank dies or freezes")
      .range(0, 1e6);
  settings.add("--reset", request.reset, "LIST",
               "Flags, such as target-loss, that take their defaults; a resumed run inherits all others");
  settings.add("--fresh", request.fresh, "", "Set the run in --out aside instead of resuming it");
}

void list_watching(Settings& settings, TrainSettings& request) {
  settings.group("Watching");
  settings.add("--eval-every", request.eval_every, "STEPS", "And after the last; 0 for never")
      .range(0, kMaxSteps)
      .by_default("a twentieth of the run, from 10 to 1,000");
  settings
      .add("--target-loss", request.target_loss, "X",
           "End at this validation loss, or smoothed training loss, and report the time to it")
      .range(0, 1e3);
  settings.add("--on-spike", request.on_spike, "ACTION",
               "warn, stop, or rollback to a checkpoint and skip the batches since");
  settings
      .add("--spike-size", request.spike_size, "X", "A spike is three steps in a row this far above the smoothed loss")
      .range(1e-6, 1e3);
  settings.add("--on-worsening", request.on_worsening, "ACTION",
               "Of validation: warn, stop with the best model, or rollback to it");
  settings.add("--patience", request.patience, "N", "Evaluations in a row without a new best that count as worsening")
      .range(1, kMaxSteps);
  settings.add("--max-rollbacks", request.max_rollbacks, "N", "Over the whole run; after them it stops").range(0, 1000);
}

}  // namespace

SaveInterval SaveInterval::parse(std::string_view text, std::string_view what) {
  text = trim(text);
  if (!text.empty() && std::string_view("snhd").find(text.back()) != std::string_view::npos)
    return {.time = parse_seconds(text, what)};
  return {.steps = static_cast<int>(parse_count(text, what, 0, kMaxSteps))};
}

std::string SaveInterval::text() const {
  if (steps) return std::to_string(*steps);
  const bool in_minutes = time > Seconds(0) && std::fmod(time.value(), 60) == 0;
  return in_minutes ? fmt::format("{}min", time.value() / 60) : fmt::format("{}s", time.value());
}

void list_settings(Settings& settings, TrainSettings& request) {
  for (const auto list : {list_job, list_data, list_machine, list_layout, list_optimizer, list_loss, list_fine_tuning,
                          list_balance, list_checkpoints, list_watching})
    list(settings, request);
  settings.group("Output");
  request.output.list_json(settings);
  settings.add("--trace", request.trace, "FILE", "Write the measured last step as a trace for Perfetto")
      .output(plan::kTraceFile);
}

void list_settings(Settings& settings, EvaluateSettings& request) {
  settings.group("Job");
  model::list_model(settings, request.model).help("A model's folder, a Hugging Face id, or a checkpoint");
  settings.add("--data", request.data, "PATH...", "Texts, chats, tables, .bin/.idx shards, or folders of them")
      .input()
      .required();
  model::list_seq(settings, request.seq).by_default("a checkpoint's own, or else 4096");
  settings.add("--global-batch", request.global_batch, "N", "Sequences at a time")
      .range(1, layout::kMaxGlobalBatch)
      .by_default("one for each rank");
  settings.add("--[no-]separate-documents", request.separate_documents, "", "Keep attention inside each document")
      .by_default("on for chats, otherwise off");
  data::list_tokenizing(settings, request, request.shard_size);
  list_devices(settings, request);
  list_timeout(settings, request);
  layout::list_choices(settings, request.layout, "with none, the planner chooses; with any, degrees left out are 1");
  settings.group("Output");
  request.output.list_json(settings);
}

void list_settings(Settings& settings, TrainRequest& request) {
  settings.include(static_cast<Partial<TrainSettings>&>(request));
}

}  // namespace caravan::run
