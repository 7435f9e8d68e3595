#include "diagnose/command.h"

#include <cmath>

#include "cluster/cluster_file.h"
#include "cluster/output_kind.h"
#include "estimate/estimator.h"
#include "framework/rules.h"
#include "learn/readings.h"
#include "model/config.h"
#include "model/totals.h"

namespace caravan::diagnose {
namespace {

using importers::TrainingLog;
using layout::Layout;
using plan::ProblemRequest;
using plan::RunSettings;
using plan::StatedRun;

void list_run(Settings& settings, Partial<RunSettings>& run) {
  settings.include(run);
  settings.at("MODEL").name = "--model";
  settings.edit("--model").required(false);
  settings.edit("--cluster").required(false).help("A cluster file or a preset; without one, nothing is predicted");
  settings.edit("--seq").by_default("");
  settings.edit("--global-batch").by_default("");
  for (Setting& setting : settings) {
    if (setting.group == "Job") setting.group = "Job (flags override the log)";
    if (setting.group == "Layout") setting.group = "Layout (from the log; otherwise degrees are 1)";
  }
}

Input input_of(const std::vector<std::string>& words, InputFrom from, std::string detail = "") {
  return {words.front(), words.size() > 1 ? words.back() : "", from, std::move(detail)};
}

void list_typed(Partial<RunSettings> run, Diagnosis& diagnosis) {
  Settings settings;
  list_run(settings, run);
  for (const Setting& setting : settings) {
    if (setting.is_given()) diagnosis.inputs.push_back(input_of(setting.words(), InputFrom::Flag));
  }
}

void fill_in(const StatedRun& stated, Partial<RunSettings>& run, Diagnosis& diagnosis) {
  for (const auto& [words, source] : stated.fill_in(run))
    diagnosis.inputs.push_back(input_of(words, source.assumed ? InputFrom::Assumed : InputFrom::Log, source.text));
}

/// What neither the flags nor the log state, but follows from them and the cluster.
StatedRun implied(const ProblemRequest& problem, const TrainingLog& log,
                  const std::optional<cluster::Cluster>& cluster) {
  StatedRun run;
  if (!problem.global_batch && problem.seq && log.tokens_per_step) {
    const double batch = *log.tokens_per_step / *problem.seq;
    if (batch < 1 || batch != std::floor(batch)) {
      throw InputError("--seq is {}, but must divide the log's {:.0f} tokens a step; or give --global-batch",
                       *problem.seq, *log.tokens_per_step);
    }
    run.state_count(&ProblemRequest::global_batch, batch, {"its tokens a step, over --seq"});
  }
  if (cluster && plan::is_one_machine(*cluster))
    run.state(&ProblemRequest::gpus, cluster->gpus, {.text = "the whole machine", .assumed = true});
  return run;
}

/// The flags that a whole job still lacks.
std::vector<std::string> missing_of(const ProblemRequest& problem) {
  std::vector<std::string> flags;
  if (!problem.gpus) flags.emplace_back("--gpus");
  if (!problem.seq) flags.emplace_back("--seq");
  if (!problem.global_batch) flags.emplace_back("--global-batch");
  return flags;
}

Measurement measure_log(const std::string& path, const TrainingLog& log, const ProblemRequest& problem) {
  std::optional<layout::Job> job;
  if (problem.gpus && problem.seq && problem.global_batch) job = {*problem.gpus, *problem.seq, *problem.global_batch};
  if (const auto measured = measure(log, job)) return *measured;
  if (log.steps.back().tokens_per_gpu_s == 0) {
    throw InputError(
        "{} holds no times. The Trainer writes them when a run ends, or at every report with "
        "include_num_input_tokens_seen; or give --step-time",
        path);
  }
  throw InputError("{} gives {:g} tokens/s a GPU, but neither a step time nor the size of a step; give {}", path,
                   log.steps.back().tokens_per_gpu_s, join(missing_of(problem)));
}

/// The settings that matter most to a prediction, as it has them.
StatedRun defaults_of(const estimate::Problem& problem, const Layout& layout) {
  const StatedRun::Source source{.text = "the default", .assumed = true};
  StatedRun run;
  run.state(&framework::SoftwareRequest::framework, problem.software.framework.name, source);
  run.state(&framework::Software::precision, problem.software.precision, source);
  run.state(&Layout::tp, layout.tp, source);
  run.state(&Layout::pp, layout.pp, source);
  if (problem.model.experts() > 0) run.state(&Layout::ep, layout.ep, source);
  run.state(&Layout::micro_batch, layout.micro_batch, source);
  run.state(&Layout::zero, layout.zero, source);
  run.state(&Layout::recompute, layout.recompute, source);
  return run;
}

/// Returns the run as it was understood.
learn::Sample predict(Partial<RunSettings> run, const TrainingLog& log, const model::Model& model,
                      const cluster::Cluster& cluster, Diagnosis& diagnosis) {
  const auto parameters = static_cast<double>(model::count_parameters(model).total);
  if (log.parameters && std::abs(parameters / *log.parameters - 1) > 0.02) {
    diagnosis.notes.push_back(fmt::format("the log counts {} parameters, but {} has {}", short_count(*log.parameters),
                                          model.name, short_count(parameters)));
  }
  const int gpus = plan::choose_gpus(run->problem.gpus, run->problem.nodes, cluster);
  const estimate::Problem problem = make_problem(run->problem, model, cluster, gpus);
  const framework::Framework& framework = problem.software.framework;
  const Layout layout = completed(run->layout, framework.rules.zero_stages.front());
  framework::Rulebook(problem.job, problem.model, framework).require_legal(layout);
  fill_in(defaults_of(problem, layout), run, diagnosis);
  const Measurement& measured = diagnosis.measured;
  learn::Sample sample{"this run",
                       problem,
                       layout,
                       {std::nullopt, measured.peak_allocated, measured.peak_reserved, log.ran_out_of_memory}};
  if (!diagnosis.has_steps()) return sample;
  sample.outcome.step_time = measured.step_time;
  plan::forget_what_suits_one_layout(Settings(run));
  const framework::Software for_others = choose_software(run->problem.software, cluster.accelerator, model);
  diagnosis.comparison =
      compare(problem, layout, diagnosis.measured.step_time, for_others, {log.settings.other_spellings});
  return sample;
}

void add_to_table(const Request& request, const TrainingLog& log, ProblemRequest names, const learn::Sample& sample,
                  Diagnosis& diagnosis) {
  if (!names.model) names.model = log.model.value().preset.empty() ? request.model_file : log.model.value().preset;
  if (!names.model) throw InputError("--add-to needs a name for the log's model: give --model, or --save-model");
  check_plausible(sample, estimate::Estimator(sample.problem).estimate(sample.layout));
  diagnosis.added_to = request.runs_table.value();
  diagnosis.was_there = !learn::add_row(
      *diagnosis.added_to, row_of(*diagnosis.added_to, names, sample.problem, sample.layout, sample.outcome));
}

void save(const Request& request, const TrainingLog& log, Diagnosis& diagnosis) {
  if (request.cluster_file) {
    if (!diagnosis.comparison)
      throw InputError("a calibration needs {}", diagnosis.has_steps() ? join(diagnosis.missing) : "a step");
    diagnosis.calibration = calibrate_to_run(*diagnosis.comparison, diagnosis.measured.step_time);
    diagnosis.calibration->path = *request.cluster_file;
  }
  if (request.model_file) {
    if (!log.model) throw InputError("--save-model needs a log that describes its model");
    if (log.model->description.empty()) throw InputError("--save-model: the model is the preset {}", log.model->preset);
    write_text(*request.model_file, log.model->description);
  }
  if (diagnosis.calibration) write_text(diagnosis.calibration->path, diagnosis.calibration->text);
}

}  // namespace

void list_settings(Settings& settings, Request& request) {
  settings.group("Run");
  settings
      .add("LOG", request.log, "PATH",
           "Of Megatron-LM and its kin, NeMo, torchtitan or Caravan, or a trainer_state.json; - for a pipe")
      .input();
  settings.add("--step-time", request.step_time, "TIME", "The measured time of a step, in place of a log's")
      .range(Seconds(1e-6), Seconds(365 * 86400.0));
  list_run(settings, request.run);
  settings.group("Output");
  settings.add("-o,--output", request.cluster_file, "PATH", "Save a cluster file that is calibrated to this run")
      .output(cluster::kClusterFile);
  settings.add("--save-model", request.model_file, "PATH", "Save the model that Megatron's arguments describe, as TOML")
      .output(importers::LoggedModel::kFile);
  settings.add("--add-to", request.runs_table, "RUNS.csv",
               "Add the run to this table, for --measured; also one that ran out of memory");
  request.output.list_json(settings);
}

Diagnosis run_diagnose(const Request& request) {
  if (!request.log && !request.step_time) throw InputError("give a LOG, or --step-time in its place");
  const ProblemRequest& typed = request.run->problem;
  const auto model = typed.model ? std::optional(model::load_model(*typed.model)) : std::nullopt;
  const auto failures = request.runs_table ? importers::Failures::Wanted : importers::Failures::Refused;
  const TrainingLog log = request.log ? importers::read_training_log(*request.log, failures) : TrainingLog{};
  const auto cluster = typed.cluster ? std::optional(cluster::load_cluster(*typed.cluster)) : std::nullopt;

  Diagnosis diagnosis{.ran_out_of_memory = log.ran_out_of_memory, .notes = log.notes};
  if (!log.steps.empty()) diagnosis.format = log.format;
  list_typed(request.run, diagnosis);
  if (log.model && !model) {
    const std::string& preset = log.model->preset;
    diagnosis.inputs.push_back({"--model", preset.empty() ? "(described)" : preset, InputFrom::Log, log.model->source});
  }
  Partial<RunSettings> run = request.run;
  fill_in(log.settings, run, diagnosis);
  fill_in(implied(run->problem, log, cluster), run, diagnosis);

  ProblemRequest job = run->problem;
  if (cluster && job.nodes) job.gpus = plan::choose_gpus(job.gpus, job.nodes, *cluster);
  if (request.step_time) {
    diagnosis.measured = {.step_time = *request.step_time, .basis = "--step-time"};
  } else if (!log.steps.empty()) {
    diagnosis.measured = measure_log(request.log.value(), log, job);
    if (diagnosis.measured.step_time == log.mean_step_time) {
      diagnosis.notes.emplace_back("the log has only the whole run's time, with its warm-up, evaluations and saves");
    } else if (diagnosis.measured.warm_up == 0) {
      diagnosis.notes.emplace_back("no report follows the first, which may include warm-up");
    }
  }
  const auto tokens = job.seq && job.global_batch ? std::optional(static_cast<double>(*job.seq) * *job.global_batch)
                                                  : log.tokens_per_step;
  if (tokens && diagnosis.has_steps()) diagnosis.tokens_per_s = *tokens / diagnosis.measured.step_time.value();

  diagnosis.missing = missing_of(job);
  if (!cluster) diagnosis.missing.insert(diagnosis.missing.begin(), "--cluster");
  if (!model && !log.model) diagnosis.missing.insert(diagnosis.missing.begin(), "--model");
  if (request.runs_table && !diagnosis.missing.empty()) throw InputError("--add-to needs {}", join(diagnosis.missing));
  std::optional<learn::Sample> sample;
  if (diagnosis.missing.empty())
    sample = predict(run, log, model ? *model : log.model.value().load(), cluster.value(), diagnosis);
  save(request, log, diagnosis);
  if (request.runs_table) add_to_table(request, log, run->problem, sample.value(), diagnosis);
  if (request.output.json && cluster && !sample) complain("a prediction needs " + join(diagnosis.missing));
  return diagnosis;
}

}  // namespace caravan::diagnose
