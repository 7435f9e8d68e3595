#include "tune/request.h"

#include "learn/experience.h"

namespace caravan::tune {

void list_settings(Settings& settings, Request& request) {
  settings.include(request.problem);
  settings.edit("--framework").by_default("the one that plan chooses; caravan on a CPU");
  settings.group("Job");
  settings.add("--ranks", request.ranks, "N", "The same as --gpus, as train has it")
      .range(1, cluster::kMaxGpus)
      .alternative_to("--gpus")
      .excludes("--gpus");
  learn::list_measured(settings, request.measured);
  plan::list_headroom(settings, request.headroom);

  settings.group("Trials");
  settings.add("--out", request.out, "PATH", "A folder for the trials, runs.csv and plan.json; trials in it are kept")
      .required();
  settings.add("--trials", request.trials, "N", "The most to run, with those in --out").range(1, 100);
  settings.add("--steps", request.steps, "N", "Of each, with its warm-up").range(3, 10'000);
  settings.add("--data", request.data, "PATH...", "In the framework's own form; routing depends on it")
      .input()
      .by_default("random words");
  settings.add("--arguments", request.arguments, "WORDS", "More for the framework, as a shell would read them")
      .holding_flags();
  settings.add("--trial-time", request.trial_time, "TIME", "After which a trial is stopped")
      .range(Seconds(1), Seconds(7 * 86400))
      .by_default("10min, and five times its predicted steps");
  settings.add("--gpu-price", request.usd_per_hour, "USD", "For one GPU-hour, to say what the trials cost")
      .range(0, 1e6);
  settings.add("--shortlist", request.shortlist, "", "Write the launches of varied trials, and run none");

  settings.group("Where (here, if the job has one node)");
  settings.add("--launcher", request.launcher, "WORDS", "Starts the ranks, such as \"mpirun --hostfile hosts\"")
      .holding_flags();
  settings.add("--slurm", request.slurm, "", "Submit each trial with sbatch, and wait for it").excludes("--launcher");
  settings.add("--account", request.queue.account, "NAME", "To charge").needs("--slurm").by_default("your default");
  settings.add("--partition", request.queue.partition, "NAME", "To queue in")
      .needs("--slurm")
      .by_default("the cluster's default");
  settings.add("--qos", request.queue.qos, "NAME", "Quality of service").needs("--slurm").by_default("your default");

  list_choices(settings, request.layout, "flags left out are tuned");
  settings.group("Output");
  request.output.list_json(settings);
}

}  // namespace caravan::tune
