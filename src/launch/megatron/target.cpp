#include "launch/target.h"

#include "launch/megatron/reader.h"
#include "launch/megatron/rule.h"
#include "launch/megatron/script.h"

namespace caravan::launch {
namespace {

JobStep megatron_step(const Export& /*planned*/, const std::string& launch) {
  return {.usage = "--save FOLDER --load FOLDER --save-interval N [other arguments], in a checkout of Megatron-LM",
          .preparation = "(($# == 0)) || set -- \"$@\" --exit-signal-handler\n",
          .command = R"(bash "$files/megatron.sh" "$@")",
          .files = {{"megatron.sh", launch}},
          .notes = {"the job saves, and is requeued, only if you pass --save and --load with one folder"},
          .resumes = R"([[ " $* " == *" --save"[\ =]* && " $* " == *" --load"[\ =]* ]])"};
}

CloudSetup megatron_on_cloud(const CloudRun& run) {
  return {.arguments = fmt::format(
              R"(--data-path "$DATA" --train-iters {} --save /checkpoints --load /checkpoints --save-interval {})",
              run.steps, run.checkpoint_every),
          .note = "the task starts from random weights; to fine-tune, give --framework trl"};
}

std::string megatron_trial(const Export& planned, JobStep& /*step*/) {
  const TrialRun& trial = planned.submission.trial.value();
  return fmt::format(
      "{} --tokenizer-type NullTokenizer --train-iters {} --lr 1e-5 --log-interval 1 --eval-iters 0 --eval-interval {}",
      trial.data.empty() ? "--mock-data" : "--split 100,0,0 --data-path " + shell_words(trial.data), trial.steps,
      trial.steps + 1);
}

}  // namespace

Target megatron_target() {
  return {.name = "megatron",
          .help = "a shell script",
          .write = megatron::write_script,
          .runner = Runner{megatron_step, megatron_on_cloud, megatron_trial},
          .profile = "megatron",
          .handles = std::vector<Handled>{{"--tp"},
                                          {"--cp"},
                                          {"--pp"},
                                          {"--vpp"},
                                          {"--ep"},
                                          {"--etp"},
                                          {"--micro-batch"},
                                          {"--zero"},
                                          {"--shard-degree"},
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
                                          {"--grouped-gemm"},
                                          {"--permute-fusion"},
                                          {"--optimizer"},
                                          {"--recompute-modules"},
                                          {"--overlap"},
                                          {"--selective"},
                                          {"--routing"},
                                          {"--state-precision", {"bf16", "fp32"}},
                                          {"--gradient-precision"},
                                          {"--loss-chunks", {"1"}}},
          .rule = megatron::rule,
          .arguments = megatron::arguments_and_variables,
          .read = read_megatron,
          .is_chosen_on_gpus = true};
}

}  // namespace caravan::launch
