#include "launch/export.h"

#include <algorithm>
#include <filesystem>

#include "launch/target.h"
#include "plan/plan_file.h"

namespace caravan::launch {
namespace {

void refuse_typed(Partial<Submission> given, std::string_view target) {
  for (const Setting& setting : Settings(given)) {
    if (setting.origin() == Origin::Typed)
      throw InputError("{} is for --to slurm, not --to {}", setting.flag(), target);
  }
}

void check(const Submission& submission) {
  if (std::ranges::count(submission.nics, "") > 0) {
    throw InputError("--nics is {}, but must be names such as mlx5_0,mlx5_1", quote(join(submission.nics, ",")));
  }
  for (const auto& [flag, is_empty] : {std::pair{"--model", submission.model == ""},
                                       {"--data", std::ranges::count(submission.data, "") > 0},
                                       {"--out", submission.out == ""}}) {
    if (is_empty) throw InputError("{} is empty, but must be a path", flag);
  }
}

/// Without what a job file names for other commands.
Submission choose_submission(const Partial<Submission>& given, const plan::PlanFile& saved) {
  Submission submission = *given;
  check(submission);
  if (std::optional<std::string>& runner = submission.framework) {
    const std::string name = to_lower(trim(*runner));
    if (std::ranges::count(runner_names(), name) == 0) {
      throw InputError("--framework is {}, but must be one of: {}", quote(*runner), join(runner_names()));
    }
    runner = name;
  }
  const auto keep_if_typed = [&]<typename Value>(Value Submission::*member) {
    if (given.origin_of((*given).*member) != Origin::Typed) submission.*member = Value();
  };
  if (submission.framework && submission.framework != kOwnTrainer) {
    keep_if_typed(&Submission::data);
    keep_if_typed(&Submission::out);
    keep_if_typed(&Submission::steps);
  }
  if (submission.framework != kOwnTrainer && !submission.has_train_flags()) keep_if_typed(&Submission::model);
  submission.plan_text = saved.text;
  submission.program = std::filesystem::read_symlink("/proc/self/exe");
  return submission;
}

std::string targets_help() {
  std::vector<std::string> items;
  for (const std::string& name : writer_names()) items.push_back(fmt::format("{}: {}", name, target_named(name).help));
  return join(items, "; ");
}

}  // namespace

void list_settings(Settings& settings, Submission& submission) {
  settings.group("Slurm");
  // It is checked only for a Slurm job, since in a job file it may name any profile.
  settings.add("--framework", submission.framework, "NAME", "{}")
      .choices(runner_names())
      .by_default("the plan's, or the first that can run it");
  settings.add("--job-name", submission.job_name, "TEXT", "As squeue shows it").by_default("the model's name");
  settings.add("--account", submission.account, "NAME", "To charge").by_default("your default");
  settings.add("--partition", submission.partition, "NAME", "To queue in").by_default("the cluster's default");
  settings.add("--qos", submission.qos, "NAME", "Quality of service").by_default("your default");
  settings
      .add("--time", submission.time, "TIME", "The limit of each allocation, such as 12h; the job then requeues itself")
      .range(Seconds(60), Seconds(365 * 86400));
  settings.add("--warning", submission.warning, "TIME", "Save this long before the limit")
      .by_default("5min, or a quarter of --time if that is less");
  settings.add("--requeues", submission.requeues, "N", "Most requeues at the time limit")
      .range(0, 1e6)
      .by_default("100 for caravan, otherwise 10");
  settings.add("--restarts", submission.restarts, "N", "Most requeues after a failure").range(0, 1e6);
  settings.add("--nics", submission.nics, "NAMES", "A node's RDMA devices in the order of its GPUs, with commas")
      .by_default("found on the node");
  settings.add("--model", submission.model, "MODEL", "For caravan train")
      .preset("models")
      .by_default("the plan's folder, or else its config");
  settings.add("--data", submission.data, "PATH...", "For caravan train; these three may also follow sbatch job.sh")
      .input();
  settings.add("--out", submission.out, "PATH", "For caravan train");
  settings.add("--steps", submission.steps, "N", "For caravan train").range(1, 1e9);
}

void list_settings(Settings& settings, ExportRequest& request) {
  settings.group("Plan");
  settings.add("PLAN", request.plan, "PATH", "A file from plan -o or estimate -o").input().required();
  settings.group("Output");
  settings.add("--to", request.target, "NAME", targets_help()).choices(writer_names()).required();
  settings.at("--to").kind = Setting::Kind::Choice;
  request.output.list_json(settings);
  settings.include(request.slurm);
}

Launch run_export(const ExportRequest& request) {
  const plan::PlanFile saved = plan::read_plan_file(request.plan);
  const bool is_job = request.target == slurm_target().name;
  if (!is_job) refuse_typed(request.slurm, request.target);
  const Submission submission = is_job ? choose_submission(request.slurm, saved) : Submission();
  const estimate::Plan plan = saved.reproduce();
  Launch launch =
      make_launch(target_named(request.target), {request.target, saved.config, saved.problem, plan, submission});
  for (const std::string& note : launch.notes) complain(note);
  return launch;
}

void list_columns(Columns<Launch>& columns) {
  columns.name(
      "Launch",
      "A launch for another framework. `arguments` and `environment` are Megatron's, and `config` is DeepSpeed's.");
  columns.add("arguments", &Launch::arguments).omit_null();
  columns.add("environment", &Launch::environment).omit_null();
  columns.add("config", &Launch::config).omit_null();
  columns.add("target", &Launch::target).choices(writer_names());
  columns.add("text", &Launch::text);
  columns.add("notes", &Launch::notes);
  columns.add("framework", &Launch::framework).omit_null().choices(runner_names());
}

void compose(Document& document, const Launch& launch) { document.section().say(launch.text); }

}  // namespace caravan::launch
