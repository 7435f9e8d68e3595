#include "launch/target.h"

#include "launch/megatron/model_arguments.h"
#include "launch/megatron/run_arguments.h"

namespace caravan::launch {
namespace {

/// No value holds users' text, and so none holds a quote.
std::string shell_word(const std::string& word) {
  return word.find_first_of("*|[(") == std::string::npos ? word : '\'' + word + '\'';
}

constexpr std::string_view kScript = R"(#!/usr/bin/env bash
{heading}#
# Run it on every node, in a checkout of Megatron-LM. Its arguments are passed on: give the data, the tokenizer, the
# learning rate and --train-iters. With none, it trains for 20 steps on random tokens.
set -euo pipefail
(($#)) || set -- --mock-data --tokenizer-type NullTokenizer --train-iters 20 --lr 1e-5 --log-interval 1 --log-throughput \
  --eval-iters 0 --eval-interval 1000
export CUDA_DEVICE_MAX_CONNECTIONS={connections}
exec {torchrun} \
  pretrain_gpt.py \
{flags}  "$@"
)";

Launch to_megatron(const Export& planned) {
  if (planned.software.method != framework::Method::Full) {
    planned.refuse(fmt::format("--method {}, which Megatron-LM has no arguments for", name_of(planned.software.method)),
                   "use --to trl");
  }
  Launch launch;
  const Architecture architecture = read_architecture(planned, launch.notes);
  megatron::Flags flags;
  add_model(planned, architecture, flags);
  // One connection keeps collectives ahead of the compute that hides them; FSDP and the all-to-all need more.
  const int connections = add_run(planned, architecture, flags, launch.notes) || planned.layout.zero >= 2 ? 32 : 1;

  const bool deduplicated =
      planned.software.dispatch.value_or(planned.software.framework.design.dispatch) == framework::Dispatch::Dedup;
  if (planned.software.dispatch == framework::Dispatch::Dedup && planned.layout.ep > 1) {
    launch.notes.emplace_back("the flex dispatcher needs DeepEP; without it, plan again with --dispatch flat");
  } else if (deduplicated && planned.layout.ep > 1 && planned.software.routing != framework::Routing::Capacity) {
    launch.notes.emplace_back(
        "the prediction assumes that a token crosses to each node once, as with DeepEP. The launch uses the alltoall "
        "dispatcher, which needs no extra package; with DeepEP installed, pass --moe-token-dispatcher-type flex");
  }

  std::vector<std::string> words;
  std::string lines;
  for (const std::vector<std::string>& line : flags.lines) {
    words.insert(words.end(), line.begin(), line.end());
    lines += ' ';
    for (const std::string& word : line) lines += ' ' + shell_word(word);
    lines += " \\\n";
  }
  launch.text = fmt::format(kScript, fmt::arg("heading", planned.heading()), fmt::arg("connections", connections),
                            fmt::arg("torchrun", planned.torchrun()), fmt::arg("flags", lines));
  launch.arguments = words;
  launch.environment.emplace().emplace("CUDA_DEVICE_MAX_CONNECTIONS", std::to_string(connections));
  return launch;
}

JobStep megatron_step(const Export& /*planned*/, const std::string& launch) {
  return {.usage = "--save FOLDER --load FOLDER --save-interval N [other arguments], in a checkout of Megatron-LM",
          .preparation = "(($# == 0)) || set -- \"$@\" --exit-signal-handler\n",
          .command = R"(bash "$files/megatron.sh" "$@")",
          .files = {{"megatron.sh", launch}},
          .notes = {"the job saves, and is requeued, only if you pass --save and --load with one folder"},
          .resumes = R"([[ " $* " == *" --save"[\ =]* && " $* " == *" --load"[\ =]* ]])"};
}

CloudSetup megatron_on_cloud(const CloudRun& run) {
  return {
      "",
      fmt::format(R"(--data-path "$DATA" --train-iters {} --save /checkpoints --load /checkpoints --save-interval {})",
                  run.steps, run.checkpoint_every),
      "launch the task from a checkout of Megatron-LM; add its installation to setup, and a tokenizer and --lr to run"};
}

}  // namespace

Target megatron_target() {
  return {.name = "megatron",
          .help = "a shell script",
          .write = to_megatron,
          .runner = Runner{megatron_step, megatron_on_cloud},
          .profile = "megatron",
          .handles = std::vector<Handled>{{"--tp"},
                                          {"--cp"},
                                          {"--pp"},
                                          {"--vpp"},
                                          {"--ep"},
                                          {"--etp"},
                                          {"--micro-batch"},
                                          {"--zero"},
                                          {"--recompute"},
                                          {"--offload"},
                                          {"--sequence-parallel"},
                                          {"--schedule", {"interleaved"}},
                                          {"--order"},
                                          {"--layers-per-chunk"},
                                          {"--recomputed-per-chunk"},
                                          {"--precision"},
                                          {"--attention"},
                                          {"--dispatch"},
                                          {"--fp8-recipe"},
                                          {"--tp-overlap"},
                                          {"--ep-overlap"},
                                          {"--cp-comm"},
                                          {"--cuda-graphs"},
                                          {"--fused-loss"},
                                          {"--recompute-modules"},
                                          {"--overlap"},
                                          {"--selective"},
                                          {"--routing"},
                                          {"--state-precision", {"bf16", "fp32"}},
                                          {"--gradient-precision"},
                                          {"--loss-chunks", {"1"}}},
          .is_chosen_on_gpus = true};
}

}  // namespace caravan::launch
