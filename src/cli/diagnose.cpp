#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cluster/cluster_file.h"
#include "diagnose/diagnosis_report.h"
#include "framework/rules.h"
#include "model/config.h"
#include "model/totals.h"

namespace caravan::cli {
namespace {

using diagnose::Diagnosis;
using diagnose::Origin;
using importers::TrainingLog;

/// The flags that describe the run.
std::vector<OptionGroup> run_options() {
  return {{"Job (flags override the log)",
           {{"--model", "PATH", model_option().help},
            {"--cluster", "PATH", "A cluster file or a preset; without one, nothing is predicted"},
            {"--gpus", "N", "GPUs in the job"},
            {"--nodes", "N", "The same, in nodes"},
            {"--seq", "N", "Tokens in a sequence"},
            {"--global-batch", "N", "Sequences in a step"}}},
          software_options(),
          layout_options("from the log; otherwise degrees are 1")};
}

void list_typed(const Arguments& typed, Diagnosis& diagnosis) {
  for (const OptionGroup& group : run_options()) {
    for (const Option& option : group.options) {
      for (const std::string& flag : option.spellings()) {
        if (typed.has(flag)) diagnosis.inputs.push_back({flag, typed[flag], Origin::Flag});
      }
    }
  }
}

/// Whether `flag` is there, or another that settles the same thing.
bool settled(const Arguments& arguments, const std::string& flag) {
  const std::string opposite = flag.starts_with("--no-") ? "--" + flag.substr(5) : "--no-" + flag.substr(2);
  return arguments.has(flag) || arguments.has(opposite) || (flag == "--gpus" && arguments.has("--nodes")) ||
         (flag == "--routing" && arguments.has("--routing-skew"));
}

/// Lays the log's settings, and what follows from the cluster, underneath the user's flags.
void fill_in(Arguments& arguments, const TrainingLog& log, Diagnosis& diagnosis) {
  const auto add = [&](const importers::Setting& setting) {
    if (settled(arguments, setting.flag)) return;
    arguments.set_default(setting.flag, setting.value);
    diagnosis.inputs.push_back(
        {setting.flag, setting.value, setting.assumed ? Origin::Assumed : Origin::Log, setting.source});
  };
  if (log.model && !arguments.has("--model")) {
    const std::string& preset = log.model->preset;
    diagnosis.inputs.push_back({"--model", preset.empty() ? "(described)" : preset, Origin::Log, log.model->source});
  }
  std::ranges::for_each(log.settings, add);
  if (const auto seq = arguments.count("--seq", 1, model::kMaxSequence); seq && log.tokens_per_step) {
    add({"--global-batch", fmt::format("{}", *log.tokens_per_step / *seq), "its tokens a step, over --seq"});
  }
  if (!arguments.has("--cluster")) return;
  const cluster::Cluster cluster = cluster::load_cluster(arguments["--cluster"]);
  if (cluster.gpus > 0 && cluster.gpus <= cluster.gpus_per_node) {
    add({"--gpus", std::to_string(cluster.gpus), "the whole machine", true});
  }
  if (const auto nodes = arguments.count("--nodes", 1, cluster::kMaxGpus / cluster.gpus_per_node)) {
    arguments.set_default("--gpus", std::to_string(*nodes * cluster.gpus_per_node));
  }
}

std::vector<std::string> missing_of(const Arguments& arguments, std::vector<std::string> flags) {
  std::erase_if(flags, [&](const std::string& flag) { return arguments.has(flag); });
  return flags;
}

void measure(const Arguments& arguments, const TrainingLog& log, Diagnosis& diagnosis) {
  const auto gpus = arguments.count("--gpus", 1, cluster::kMaxGpus);
  const auto seq = arguments.count("--seq", 1, model::kMaxSequence);
  const auto batch = arguments.count("--global-batch", 1, layout::kMaxGlobalBatch);
  const auto job = gpus && seq && batch ? std::optional(layout::Job{*gpus, *seq, *batch}) : std::nullopt;
  if (const auto typed = arguments.text("--step-time")) {
    diagnosis.measured = {.step_time = parse_seconds(*typed, "--step-time"), .basis = "--step-time"};
    if (diagnosis.measured.step_time < Seconds(1e-6)) {
      throw InputError("--step-time is {}, but must be at least 1us", quote(*typed));
    }
  } else if (const auto measured = diagnose::measure(log, job)) {
    diagnosis.measured = *measured;
    if (measured->warm_up == 0) diagnosis.notes.emplace_back("no report follows the first, which may include warm-up");
  } else {
    throw InputError("{} gives {:g} tokens/s a GPU, but neither a step time nor the size of a step; give {}",
                     arguments["LOG"], log.steps.back().tokens_per_gpu_s,
                     join(missing_of(arguments, {"--gpus", "--seq", "--global-batch"})));
  }
  const auto tokens = seq && batch ? std::optional(static_cast<double>(*seq) * *batch) : log.tokens_per_step;
  if (tokens) diagnosis.tokens_per_s = *tokens / diagnosis.measured.step_time.value();
}

void compare(const Arguments& arguments, const TrainingLog& log, const model::Model& model, Diagnosis& diagnosis) {
  const auto parameters = static_cast<double>(model::count_parameters(model).total);
  if (log.parameters && std::abs(parameters / *log.parameters - 1) > 0.02) {
    diagnosis.notes.push_back(fmt::format("the log counts {} parameters, but {} has {}", short_count(*log.parameters),
                                          model.name, short_count(parameters)));
  }
  const estimate::Problem problem = read_problem(arguments, model);
  const framework::Framework& framework = problem.software.framework;
  const layout::Layout layout = completed(read_layout(arguments), framework.rules.zero_stages.front());
  framework::Rulebook(problem.job, problem.model, framework).require_legal(layout);

  const auto assume = [&](const std::string& flag, auto value) {
    if (!arguments.has(flag))
      diagnosis.inputs.push_back({flag, fmt::format("{}", value), Origin::Assumed, "the default"});
  };
  assume("--framework", framework.name);
  assume("--precision", name_of(problem.software.precision));
  assume("--tp", layout.tp);
  assume("--pp", layout.pp);
  if (model.experts() > 0) assume("--ep", layout.ep);
  assume("--micro-batch", layout.micro_batch);
  assume("--zero", layout.zero);
  assume("--recompute", name_of(layout.recompute));
  diagnosis.comparison = diagnose::compare(problem, layout, diagnosis.measured.step_time);
}

void save(const Arguments& arguments, const TrainingLog& log, Diagnosis& diagnosis) {
  if (const auto path = arguments.text("--output")) {
    if (!diagnosis.comparison) throw InputError("a calibration needs {}", join(diagnosis.missing));
    diagnosis.calibration = diagnose::calibrate_to_run(*diagnosis.comparison, diagnosis.measured.step_time);
    diagnosis.calibration_path = *path;
  }
  if (const auto path = arguments.text("--save-model")) {
    if (!log.model) throw InputError("--save-model needs a log that describes its model");
    if (log.model->description.empty()) throw InputError("--save-model: the model is the preset {}", log.model->preset);
    write_text(*path, log.model->description);
  }
  if (diagnosis.calibration) write_text(diagnosis.calibration_path, diagnosis.calibration->text);
}

ExitCode run(const Arguments& typed) {
  if (!typed.has("LOG") && !typed.has("--step-time")) throw InputError("give a LOG, or --step-time in its place");
  const auto model = typed.has("--model") ? std::optional(model::load_model(typed["--model"])) : std::nullopt;
  const TrainingLog log = typed.has("LOG") ? importers::read_training_log(typed["LOG"]) : TrainingLog{};

  Diagnosis diagnosis{.notes = log.notes};
  if (typed.has("LOG")) diagnosis.format = log.format;
  list_typed(typed, diagnosis);
  Arguments arguments = typed;
  fill_in(arguments, log, diagnosis);
  measure(arguments, log, diagnosis);

  diagnosis.missing = missing_of(arguments, {"--cluster", "--gpus", "--seq", "--global-batch"});
  if (!model && !log.model) diagnosis.missing.insert(diagnosis.missing.begin(), "--model");
  if (diagnosis.missing.empty()) compare(arguments, log, model ? *model : log.model.value().load(), diagnosis);
  save(arguments, log, diagnosis);

  const bool json = typed.has("--json");
  if (json && typed.has("--cluster") && !diagnosis.comparison)
    complain("a prediction needs " + join(diagnosis.missing));
  print(json ? diagnose::diagnosis_json(diagnosis).indented() + '\n' : diagnose::diagnosis_text(diagnosis));
  return ExitCode::Done;
}

}  // namespace

Command diagnose_command() {
  std::vector<OptionGroup> groups = run_options();
  groups.insert(groups.begin(),
                {"Run",
                 {{"LOG", "PATH", "Of Megatron-LM, Megatron-DeepSpeed, Primus, torchtitan or Caravan; - for a pipe"},
                  {"--step-time", "TIME", "The measured time of a step, in place of a log's"}}});
  groups.push_back({"Output",
                    {{"-o,--output", "PATH", "Save a cluster file that is calibrated to this run"},
                     {"--save-model", "PATH", "Save the model that Megatron's arguments describe, as TOML"},
                     json_option()}});
  return {"diagnose", "Compare a real run with its prediction", "caravan diagnose train.log --cluster dgx-h100", groups,
          run};
}

}  // namespace caravan::cli
