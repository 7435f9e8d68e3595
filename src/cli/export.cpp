#include <algorithm>
#include <filesystem>

#include "cli/commands.h"
#include "cli/options.h"
#include "launch/slurm.h"
#include "plan/plan_file.h"

namespace caravan::cli {
namespace {

using launch::Target;

OptionGroup slurm_options() {
  return {"Slurm",
          {one_of<launch::Runner>("--framework", "NAME", "{} (the plan's, or the first that can run it)"),
           {"--job-name", "TEXT", "As squeue shows it (the model's name)"},
           {"--account", "NAME", "To charge (your default)"},
           {"--partition", "NAME", "To queue in (the cluster's default)"},
           {"--qos", "NAME", "Quality of service (your default)"},
           {"--time", "TIME", "The limit of each allocation, such as 12h; the job then requeues itself (2h)"},
           {"--warning", "TIME", "Save this long before the limit (5min, or a quarter of --time if that is less)"},
           {"--requeues", "N", "Most requeues at the time limit (100 for caravan, otherwise 10)"},
           {"--restarts", "N", "Most requeues after a failure (2)"},
           {"--nics", "NAMES", "A node's RDMA devices in the order of its GPUs, with commas (found on the node)"},
           {"--model", "MODEL", "For caravan train (the plan's folder, or else its config)"},
           {"--data", "PATH...", "For caravan train; these three may also follow sbatch job.sh"},
           {"--out", "PATH", "For caravan train"},
           {"--steps", "N", "For caravan train"}}};
}

Seconds read_time(const Arguments& arguments, const std::string& flag, Seconds usual, Seconds min, Seconds max) {
  const Seconds time = arguments.has(flag) ? parse_seconds(arguments[flag], flag) : usual;
  if (time < min || time > max) {
    throw InputError("{} is {}, but must be from {} to {}", flag, to_string(time), to_string(min), to_string(max));
  }
  return time;
}

std::vector<std::string> read_nics(const Arguments& arguments) {
  if (!arguments.has("--nics")) return {};
  const std::vector<std::string_view> nics = split(arguments["--nics"], ',');
  if (std::ranges::count(nics, "") > 0) {
    throw InputError("--nics is {}, but must be names such as mlx5_0,mlx5_1", quote(arguments["--nics"]));
  }
  return {nics.begin(), nics.end()};
}

launch::Submission read_submission(const Arguments& arguments, const plan::PlanFile& saved) {
  constexpr Seconds kLongestWarning(65535);  // sbatch's own limit
  const Seconds time = read_time(arguments, "--time", Seconds(7200), Seconds(60), Seconds(365 * 86400));
  launch::Submission submission{.plan_text = saved.text,
                                .runner = arguments.choice<launch::Runner>("--framework"),
                                .job_name = arguments.text("--job-name"),
                                .account = arguments.text("--account"),
                                .partition = arguments.text("--partition"),
                                .qos = arguments.text("--qos"),
                                .time = time,
                                .warning = read_time(arguments, "--warning", std::min(Seconds(300), time / 4),
                                                     Seconds(1), std::min(kLongestWarning, time / 2)),
                                .restarts = arguments.count("--restarts", 0, 1'000'000).value_or(2),
                                .requeues = arguments.count("--requeues", 0, 1'000'000),
                                .nics = read_nics(arguments),
                                .program = std::filesystem::read_symlink("/proc/self/exe")};
  // A job file names these for other commands too.
  const bool for_trainer = submission.runner.value_or(launch::Runner::Caravan) == launch::Runner::Caravan;
  const auto applies = [&](const std::string& flag) {
    return for_trainer ? arguments.has(flag) : arguments.is_typed(flag);
  };
  for (const std::string flag : {"--model", "--data", "--out"}) {
    if (!arguments.has(flag)) continue;
    for (const std::string& path : flag == "--data" ? arguments.list(flag) : std::vector{arguments[flag]}) {
      if (path.empty()) throw InputError("{} is empty, but must be a path", flag);
      if (applies(flag) && flag != "--model") submission.train_flags.push_back(fmt::format("{}={}", flag, path));
    }
  }
  if (const auto steps = arguments.count("--steps", 1, 1'000'000'000); steps && applies("--steps")) {
    submission.train_flags.push_back(fmt::format("--steps={}", *steps));
  }
  if (arguments.is_typed("--model") || submission.runner == launch::Runner::Caravan || !submission.train_flags.empty())
    submission.model = arguments.text("--model");
  return submission;
}

launch::Launch make_launch(Target target, const Arguments& arguments) {
  const plan::PlanFile saved = plan::read_plan_file(arguments["PLAN"]);
  if (target == Target::Slurm) {
    return launch::make_job(read_submission(arguments, saved), saved.problem, saved.config, saved.reproduce());
  }
  for (const Option& option : slurm_options().options) {
    if (arguments.is_typed(option.name))
      throw InputError("{} is for --to slurm, not --to {}", option.name, name_of(target));
  }
  return launch::make(target, saved.problem, saved.config, saved.reproduce());
}

ExitCode run(const Arguments& arguments) {
  const Target target = arguments.choice<Target>("--to").value();
  auto [text, notes, parts] = make_launch(target, arguments);
  for (const std::string& note : notes) complain(note);
  if (arguments.has("--json")) {
    text = parts.set("target", name_of(target)).set("text", text).set("notes", notes).indented() + '\n';
  }
  print(text);
  return ExitCode::Done;
}

}  // namespace

Command export_command() {
  return {"export",
          "Print the launch of a saved plan for another framework, or as a Slurm job",
          "caravan export plan.json --to megatron > launch.sh",
          {{"Plan", {{"PLAN", "PATH", "A file from plan -o or estimate -o", true}}},
           {"Output", {one_of<Target>("--to", "NAME", "{}", true), json_option()}},
           slurm_options()},
          run};
}

}  // namespace caravan::cli
