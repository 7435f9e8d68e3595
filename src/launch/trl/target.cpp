#include <utility>

#include "launch/deepspeed/config.h"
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

constexpr std::string_view kTrialScript = R"py("""The planned script, which logs every step's time and saves nothing."""
import json
import pathlib
import time

import planned

DEVICE = "{}"

planned.check_packages()
import torch
import transformers


class Stopwatch(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **others):
        self.last = time.perf_counter()

    def on_step_end(self, args, state, control, **others):
        control.should_save = False
        report = {{"step": state.global_step}}
        if DEVICE == "cuda":
            torch.cuda.synchronize()
            report["peak_memory_bytes"] = torch.cuda.max_memory_reserved()
        before, self.last = self.last, time.perf_counter()
        if state.is_world_process_zero:
            with pathlib.Path(args.output_dir, "metrics.jsonl").open("a") as log:
                print(json.dumps(report | {{"step_time_s": self.last - before}}), file=log)


def settings(output, planned_settings=planned.settings, **others):
    args = planned_settings(output, use_cpu=DEVICE == "cpu", **others)
    if args.device.type != DEVICE:
        raise SystemExit(f"the plan is for {{DEVICE}}, but this machine has only {{args.device.type}}")
    return args


def trainer(*arguments, planned_trainer=planned.trainer):
    run = planned_trainer(*arguments)
    run.add_callback(Stopwatch())
    run.save_model = lambda: None
    return run


planned.settings, planned.trainer = settings, trainer
planned.main()
)py";

std::string trl_trial(const Export& planned, JobStep& step) {
  const TrialRun& trial = planned.submission.trial.value();
  if (deepspeed::weights_of(planned.config).empty())
    throw InputError("TRL starts from trained weights, so MODEL must be their folder or Hugging Face id");
  if (trial.data.size() > 1) throw InputError("TRL takes one --data, which may be a folder");
  const bool is_cpu = planned.cluster.accelerator.kind == cluster::DeviceKind::Cpu;
  step.files.emplace_back("planned.py",
                          std::exchange(step.files.front().second, fmt::format(kTrialScript, is_cpu ? "cpu" : "cuda")));
  return shell_words(
      {"--dataset", trial.data.at(0), "--output", trial.folder + "/run", "--steps", std::to_string(trial.steps)});
}

}  // namespace

Target trl_target() {
  return {.name = "trl",
          .help = "a Python script",
          .write = trl::write_script,
          .runner = Runner{trl_step, trl_on_cloud, trl_trial},
          .profile = "trl",
          .handles = std::vector<Handled>{{"--micro-batch"},
                                          {"--ep"},
                                          {"--dispatch", {"dedup"}},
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
