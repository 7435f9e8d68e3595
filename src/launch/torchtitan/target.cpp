#include <utility>

#include "launch/deepspeed/config.h"
#include "launch/target.h"

#include <algorithm>

#include "launch/torchtitan/arguments.h"
#include "launch/torchtitan/module.h"
#include "launch/torchtitan/reader.h"
#include "launch/torchtitan/rule.h"

namespace caravan::launch {
namespace {

// torchtitan takes no arguments for its data or its steps, so the module reads them from the environment.
constexpr std::string_view kPreparation = R"sh(export PYTHONPATH=$files${PYTHONPATH:+:$PYTHONPATH}
while [[ ${1-} == RUN_*=* ]]; do export "${1?}" && shift; done
)sh";

JobStep step(const Export& planned, const std::string& launch) {
  JobStep step{.usage = "[RUN_DATA=PATTERN RUN_STEPS=N RUN_SAVE_EVERY=N] [arguments of torchtitan]",
               .preparation = std::string(kPreparation),
               .command = planned.torchrun() + R"( -m torchtitan.train --module caravan_plan --config plan "$@")",
               .files = {{"caravan_plan.py", launch}}};
  if (torchtitan::loads_weights(planned)) return step;
  step.notes = {"the job saves, and is requeued, only if you give it RUN_SAVE_EVERY or a checkpointer of your own"};
  step.resumes =
      R"([[ -n ${RUN_SAVE_EVERY-} || $* == *RUN_SAVE_EVERY=* ]] || grep -q '^[^#]*\.checkpointer *=' "$files/caravan_plan.py")";
  return step;
}

CloudSetup on_cloud(const CloudRun& run) {
  return {.arguments = fmt::format(
              R"(RUN_ASSETS={} RUN_DATA="$DATA" RUN_STEPS={} RUN_SAVE_EVERY={} RUN_KEEP={} --output-dir /checkpoints)",
              run.weights.empty() ? R"("${MODEL:?give --env MODEL=ID}")" : bash_text(run.weights), run.steps,
              run.checkpoint_every, std::max(run.checkpoints_kept, 2)),
          .note = fmt::format(
              R"(torchtitan reads DATA as files of JSON lines, each with a "text"{})",
              run.weights.empty()
                  ? "; without adapters it takes only the tokenizer from MODEL, and starts from random weights"
                  : ""),
          .loads_weights = true};
}

constexpr std::string_view kTrialModule = R"py("""The planned config, which logs every step and saves nothing."""
import planned


def plan():
    config = planned.plan()
    config.metrics.log_freq = 1
    if config.checkpointer is not None:
        config.checkpointer.load_only = True
    return config
)py";

std::string for_trial(const Export& planned, JobStep& step) {
  const TrialRun& trial = planned.submission.trial.value();
  if (trial.data.size() > 1) throw InputError("torchtitan takes one --data, which may be a pattern in quotes");
  step.files.emplace_back("planned.py", std::exchange(step.files.front().second, kTrialModule));
  std::vector<std::string> words{fmt::format("RUN_STEPS={}", trial.steps), "RUN_DATA=" + trial.data.at(0)};
  if (const std::string assets = deepspeed::weights_of(planned.config); !assets.empty())
    words.push_back("RUN_ASSETS=" + assets);
  step.command += " --output-dir " + bash_text(trial.folder + "/run");
  return shell_words(words);
}

}  // namespace

Target torchtitan_target() {
  return {.name = "torchtitan",
          .help = "a config module",
          .write = torchtitan::write_module,
          .runner = Runner{step, on_cloud, for_trial},
          .profile = "torchtitan",
          .handles = std::vector<Handled>{{"--tp"},
                                          {"--cp"},
                                          {"--pp"},
                                          {"--vpp"},
                                          {"--ep"},
                                          {"--micro-batch"},
                                          {"--zero"},
                                          {"--shard-degree"},
                                          {"--recompute"},
                                          {"--offload", {"optimizer"}},
                                          {"--sequence-parallel"},
                                          {"--schedule"},
                                          {"--layers-per-chunk"},
                                          {"--precision", {"fp32", "fp8", "nvfp4"}},
                                          {"--fp8-recipe", {"mxfp8"}},
                                          {"--dispatch", {"alltoall", "flat", "deepep", "hybridep"}},
                                          {"--compile"},
                                          {"--cp-comm", {"all-gather", "all-to-all"}},
                                          {"--tp-overlap"},
                                          {"--ep-overlap"},
                                          {"--cuda-graphs", {"off"}},
                                          {"--fused-loss", {"on"}},
                                          {"--method", {"lora"}},
                                          {"--lora-rank"},
                                          {"--lora-targets"},
                                          {"--optimizer", {"muon"}},
                                          {"--state-precision", {"bf16", "fp32"}},
                                          {"--gradient-precision", {"fp32"}},
                                          {"--loss-chunks"}},
          .rule = torchtitan::rule,
          .arguments = torchtitan::arguments,
          .read = torchtitan::read,
          .is_chosen_on_gpus = true,
          .loads_weights = true};
}

}  // namespace caravan::launch
