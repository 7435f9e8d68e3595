#include "cli/commands.h"
#include "cli/options.h"
#include "cli/train_options.h"

namespace caravan::cli {
namespace {

OptionGroup trainable_layout_options() {
  OptionGroup group = layout_options("with none, the planner chooses; with any, degrees left out are 1");
  for (Option& option : group.options) {
    if (option.name == "--cp") option.help = "Only 1";
    if (option.name == "--order") option.help = "Only tp-dp-pp";
    if (option.name == "--offload") option.help = "Only none";
    if (option.name == "--recompute") option.help = "none, selective (each feed-forward block) or full";
  }
  group.options.push_back(
      {"--plan", "PLAN.json", "Take the layout, and any of the job that is left out, from a saved plan"});
  return group;
}

}  // namespace

Command train_command() {
  return {
      "train",
      "Train a model, and compare the run with its prediction",
      "caravan train tiny-moe --data book.txt --out runs/first --steps 200 --seq 128 --global-batch 16 --ranks 2",
      {{"Job",
        {model_option(),
         {"--out", "PATH", "A folder for metrics, checkpoints and the model; a run in it is resumed", true},
         {"--seq", "N", "Tokens in a sequence; a new run needs it, or --plan"},
         {"--global-batch", "N", "Sequences in a step; a new run needs it, or --plan"},
         {"--seed", "N", "For the starting weights and the order of the data (0)"},
         {"--from-scratch", "", "Start from random weights, although MODEL has stored ones or should have"}}},
       data_options(),
       {"Machine",
        {{"--ranks", "N", "Ranks to start here (1); leave out under mpirun or srun"},
         {"--threads", "N", "Threads for each rank (its share of the cores)"},
         {"--device",
          "KIND",
          "cpu, or cuda for one NVIDIA or AMD GPU a rank (cuda, if there is a GPU)",
          false,
          {"cpu", "cuda"}},
         {"--cluster", "PATH", "Predict from this cluster file or preset instead of a probe"},
         {"--precision",
          "TYPE",
          "fp32, or bf16 with fp32 master weights (bf16 on a GPU, fp32 on a CPU)",
          false,
          {"fp32", "bf16"}},
         {"--kernels", "KIND", "tuned (for fp32 on the CPU), fused (otherwise), or plain for their definitions"},
         {"--deterministic", "", "On a GPU, take slower attention that repeats bit for bit, as all else does"},
         {"--dispatch", "KIND", "flat, dedup, as-routed, or auto for the one that is priced lower (auto)"},
         {"--[no-]overlap", "", "Communicate behind computing (on)"},
         {"--timeout", "TIME", "The longest wait for another rank (10min)"}}},
       trainable_layout_options(),
       {"Optimizer",
        {{"--lr", "X", "Peak learning rate (from a seed by size, at most 1e-3; full tuning 2e-5; LoRA 2e-4)"},
         {"--lr-schedule", "NAME", "constant, cosine or wsd (cosine)", false, {"constant", "cosine", "wsd"}},
         {"--warmup", "N", "Steps of linear warm-up (from a seed 5% of the run, at most 2,000; otherwise 3%)"},
         {"--weight-decay", "X", "For weights of two or more dimensions (from a seed 0.1, otherwise 0)"},
         {"--clip", "X", "Largest global gradient norm; 0 for no clipping (1)"}}},
       {"Fine-tuning",
        {{"--method", "NAME", "full, or lora to train an adapter on frozen weights (full)", false, {"full", "lora"}},
         {"--lora-rank", "N", "Of each adapter (16)"},
         {"--lora-alpha", "X", "An adapter's result counts X / rank times (twice the rank)"},
         {"--lora-targets", "LIST", "Such as q_proj,v_proj (all but routers and routed experts)"}}},
       {"Balance",
        {{"--aux-loss", "X", "Weight of the balancing loss (the config's; from a seed, some balancing is always on)"},
         {"--bias-rate", "X",
          "Step of the bias that steers tokens from busy experts (0.001 for DeepSeek from a seed, otherwise 0)"},
         {"--capacity-factor", "X", "Drop an expert's choices beyond X times a sequence's mean (none are dropped)"},
         {"--balance", "MODE", "auto moves and copies experts where that pays; off leaves them (auto)"},
         {"--spare-slots", "N", "Copies of experts that a rank may hold in each layer (1, if memory allows)"}}},
       checkpoint_options(),
       watch_options(),
       {"Output", {json_option(), {"--trace", "FILE", "Write the measured last step as a trace for Perfetto"}}}},
      [](const Arguments& arguments) -> ExitCode { hand_over(arguments); }};
}

}  // namespace caravan::cli
