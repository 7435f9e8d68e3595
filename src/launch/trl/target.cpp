#include "launch/target.h"
#include "launch/trl/arguments.h"
#include "launch/trl/job.h"
#include "launch/trl/script.h"

namespace caravan::launch {
namespace {

JobStep trl_step(const Export& planned, const std::string& launch) {
  return {.usage = "--model FOLDER_OR_ID --dataset FOLDER_OR_ID --output FOLDER",
          .command = planned.torchrun() + R"( "$files/train.py" --resume "$@")",
          .files = {{"train.py", launch}}};
}

CloudSetup trl_on_cloud(const CloudRun& run) {
  return {.arguments =
              fmt::format(R"(--model {} --dataset "$DATA" --output /checkpoints {} --save-steps {} --keep {})",
                          run.weights.empty() ? R"("${MODEL:?give --env MODEL=ID}")" : bash_text(run.weights),
                          run.epochs ? fmt::format("--epochs {}", *run.epochs) : fmt::format("--steps {}", run.steps),
                          run.checkpoint_every, run.checkpoints_kept),
          .loads_weights = true};
}

}  // namespace

Target trl_target() {
  return {.name = "trl",
          .help = "a Python script",
          .write = trl::write_script,
          .runner = Runner{trl_step, trl_on_cloud},
          .profile = "trl",
          .handles = std::vector<Handled>{{"--micro-batch"},
                                          {"--zero"},
                                          {"--shard-degree"},
                                          {"--recompute", {"full"}},
                                          {"--offload"},
                                          {"--precision", {"fp16", "fp32"}},
                                          {"--attention"},
                                          {"--overlap"},
                                          {"--method"},
                                          {"--lora-rank"},
                                          {"--lora-targets"},
                                          {"--optimizer", {"sgd"}},
                                          {"--state-precision", {"fp32", "int8"}},
                                          {"--gradient-precision"},
                                          {"--compile"},
                                          {"--fused-loss"},
                                          {"--grouped-gemm"}},
          .rule = trl::rule,
          .arguments = trl::arguments,
          .read = trl::read,
          .is_chosen_on_gpus = true,
          .loads_weights = true};
}

}  // namespace caravan::launch
