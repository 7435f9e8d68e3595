#include "runtime/run/logger.h"

#include "base/files.h"
#include "base/machine.h"
#include "base/version.h"
#include "plan/plan_file.h"
#include "plan/trace.h"
#include "runtime/run/launch.h"
#include "runtime/run/resume.h"

namespace caravan::run {
namespace {

/// With the defaults filled in, which the command does not show.
Json settings_json(const train::Run& run, const Watching& watching, bool on_gpu) {
  const train::Recipe& recipe = run.recipe;
  return Json::object({{"model", run.model.name},
                       {"steps", recipe.steps},
                       {"seq", run.job.seq},
                       {"global_batch", run.job.global_batch},
                       {"layout", plan::layout_json(run.layout)},
                       {"overlap", run.overlap},
                       {"kernels", name_of(recipe.path)},
                       {"precision", run.type == at::kBFloat16 ? "bf16" : "fp32"},
                       {"device", on_gpu ? "cuda" : "cpu"},
                       {"lora", lora_json(run.model_args.lora)},
                       {"optimizer", name_of(recipe.optimizer)},
                       {"lr", recipe.learning_rate},
                       {"lr_schedule", name_of(recipe.schedule)},
                       {"warmup", recipe.warmup},
                       {"weight_decay", recipe.weight_decay},
                       {"clip", recipe.clip},
                       {"aux_loss", run.model_args.aux_loss},
                       {"bias_rate", run.balance.bias_rate},
                       {"seed", static_cast<std::int64_t>(recipe.seed)},
                       {"eval_every", watching.evaluate_every},
                       {"target_loss", watching.target_loss},
                       {"on_spike", name_of(watching.on_spike)},
                       {"on_worsening", name_of(watching.on_worsening)}});
}

Json start_json(const PlannedRun& planned, const TrainInput& input, const Logger::Start& start) {
  return Json::object({{"started_unix_s", start.time},
                       {"ready_unix_s", unix_time()},
                       {"first_step", start.first_step},
                       {"caravan_version", version()},
                       {"command", input.request.command_line},
                       {"inheritable", input.inheritable},
                       {"folder", working_folder()},
                       {"settings", settings_json(planned.run, input.watching, input.on_gpu)},
                       {"data_fingerprint", input.data->fingerprint()},
                       {"machine", Json::object({{"host", host_name()},
                                                 {"cpu", cpu_name()},
                                                 {"memory_bytes", machine_memory()},
                                                 {"device", planned.problem.cluster.accelerator.name},
                                                 {"nodes", alltoall::count_nodes(planned.run.topology)},
                                                 {"ranks", planned.run.job.gpus},
                                                 {"threads", start.threads}})},
                       {"rollbacks", Json::list()},
                       {"unrecovered_spikes", Json::list()},
                       {"warnings", Json::list()},
                       {"model_files", Json::list()}});
}

}  // namespace

Logger::Logger(const PlannedRun& planned, const TrainInput& input, const Start& start)
    : planned_(planned),
      input_(input),
      started_(start.time),
      folder_(input.out, start.first_step),
      record_(input.out),
      entry_(start_json(planned, input, start)),
      saves_(RunFolder::saves_path(input.out)),
      result_{.steps = start.first_step - 1,
              .folder = input.out,
              .model_folder = RunFolder::model_path(input.out),
              .report_file = RunFolder::report_path(input.out),
              .problem = &planned.problem,
              .plan = &planned.plan} {
  result_.outcome.warnings = record_.warnings();
  for (const std::string& trouble : start.warnings) keep_warning(trouble);
  if (!record_.damage().empty()) warn("the record of earlier starts is set aside: " + record_.damage());
  record_.write(entry_);
  rewind(start.first_step, std::nullopt);
}

void Logger::keep_warning(const std::string& trouble) {
  constexpr std::size_t kMost = 200;
  if (warned_.size() >= kMost || !warned_.insert(trouble).second) return;
  add_warning(result_.outcome.warnings, {result_.steps, trouble});
  entry_.set("warnings",
             warnings_.push(Json::object({{"at_unix_s", unix_time()}, {"step", result_.steps}, {"text", trouble}})));
}

void Logger::warn(const std::string& trouble) {
  if (warned_.contains(trouble)) return;
  say("Warning: " + trouble);
  keep_warning(trouble);
  record_.write(entry_);
}

void Logger::note_spikes(const SpikeDetector& detector) {
  detector.describe(result_.outcome, saved_steps(input_.out));
  record_.write(entry_.set("unrecovered_spikes", to_json(result_.outcome.spikes)));
}

void Logger::rewind(int first_step, const std::optional<std::string>& keep_in) {
  if (metrics_) metrics_flusher()();
  folder_.cut_metrics(first_step, keep_in);
  metrics_.emplace(RunFolder::metrics_path(input_.out)).add("");
  board_.emplace(RunFolder::tensorboard_path(input_.out), first_step);
  result_.steps = first_step - 1;
}

void Logger::add_initial(const Evaluation& evaluation) {
  result_.outcome.initial_validation = evaluation.loss;
  sums_.evaluation_time += evaluation.time;
  record_.write(entry_.set("initial_validation_loss", evaluation.loss));
  say(fmt::format("Validation loss before the first step: {:.4f}", evaluation.loss.value()));
}

void Logger::add(int step, const train::StepResult& result, const Evaluation& evaluation) {
  const train::Run& run = planned_.run;
  const double tokens_per_s = static_cast<double>(run.job.tokens_per_step()) / result.time.value();
  Json line = Json::object({{"step", step},
                            {"loss", result.loss},
                            {"aux_loss", result.balance_loss},
                            {"grad_norm", result.gradient_norm},
                            {"lr", run.recipe.rate_at(step)},
                            {"step_time_s", result.time},
                            {"predicted_step_time_s", planned_.plan.step_time},
                            {"tokens_per_s", tokens_per_s},
                            {"mfu", planned_.plan.mfu * (planned_.plan.step_time / result.time)},
                            {"slowest_rank", result.slowest_rank},
                            {"slowest_rank_lag_s", result.lag},
                            {"peak_memory_bytes", result.peak_memory},
                            {"imbalance", result.imbalance},
                            {"experts_moved", result.experts_moved},
                            {"balance_time_s", result.phases[schedule::Phase::Balance]}});
  TensorBoard::Scalars scalars{{"train/loss", result.loss},
                               {"train/grad_norm", result.gradient_norm},
                               {"train/lr", run.recipe.rate_at(step)},
                               {"system/step_time_s", result.time.value()},
                               {"system/tokens_per_s", tokens_per_s},
                               {"system/peak_memory_bytes", result.peak_memory.value()}};
  if (run.model.experts() > 0)
    scalars.insert(scalars.end(), {{"experts/aux_loss", result.balance_loss}, {"experts/imbalance", result.imbalance}});
  if (!run.model.mtp_layers.empty()) {
    line.set("mtp_loss", result.mtp_loss);
    scalars.emplace_back("train/mtp_loss", result.mtp_loss);
  }
  if (run.teacher) {
    line.set("distill_loss", result.distillation_loss);
    scalars.emplace_back("train/distill_loss", result.distillation_loss);
  }
  if (evaluation.loss) {
    line.set("validation_loss", evaluation.loss).set("evaluation_time_s", evaluation.time);
    scalars.emplace_back("validation/loss", *evaluation.loss);
    sums_.evaluation_time += evaluation.time;
  }
  if (step == 1 && result_.outcome.initial_validation)
    line.set("initial_validation_loss", result_.outcome.initial_validation);
  metrics_->add(line.on_one_line() + '\n');
  board_->add(step, scalars);

  if (++steps_made_ == 2) sums_.step_time = {}, sums_.phases = {};
  last_time_ = result.time;
  result_.steps = step;
  sums_.step_time += result.time;
  sums_.phases += result.phases;
  sums_.peak_memory = result.peak_memory;
  show_progress(step, result, evaluation.loss);
}

void Logger::show_progress(int step, const train::StepResult& result, std::optional<double> validation_loss) {
  const int steps = planned_.run.recipe.steps;
  const bool notable = steps_made_ == 1 || step == steps || step % std::max(steps / 20, 1) == 0 || validation_loss;
  if (!notable && quiet_.elapsed() < Seconds(10)) return;
  quiet_.lap();
  say(fmt::format("step {:>{}}/{}  loss {:.4f}  grad norm {:.3f}  {} tokens/s  {} left{}", step,
                  std::to_string(steps).size(), steps, result.loss, result.gradient_norm,
                  short_count(static_cast<double>(planned_.run.job.tokens_per_step()) / result.time.value()),
                  to_string(means().step_time * (steps - step)),
                  validation_loss ? fmt::format("  validation loss {:.4f}", *validation_loss) : ""));
}

void Logger::add_checkpoint(const train::CheckpointWriter::Outcome& outcome, Seconds stall,
                            std::optional<Seconds> interval) {
  const bool failed = !outcome.failure.empty();
  if (failed)
    warn(fmt::format("step {} was not saved, but earlier checkpoints are whole: {}", outcome.step, outcome.failure));
  if (outcome.cramped)
    warn(fmt::format("the disk has no room for {}, so fewer are kept",
                     counted(input_.request->keep_checkpoints, "checkpoint")));
  const Json line = Json::object({{"step", outcome.step},
                                  {"stall_s", stall},
                                  {"write_time_s", outcome.time},
                                  {"interval_s", interval},
                                  {"failure", failed ? Json(outcome.failure) : Json()}});
  saves_.add(line.on_one_line() + '\n');
  sums_.stall_time += stall;
}

std::function<void()> Logger::metrics_flusher() {
  metrics_->add("");
  return [failure = metrics_->failure(), path = RunFolder::metrics_path(input_.out)] {
    if (!failure.empty()) throw RunError("{}", failure);
    flush_to_disk(path);
  };
}

void Logger::roll_back(int from_step, int to_step, const std::string& cause) {
  warn(fmt::format("{}. Rolled back to step {}, to go on with the data that follows", cause, to_step));
  rewind(to_step + 1, RunFolder::rolled_back_path(input_.out));
  rollbacks_.push(
      Json::object({{"at_unix_s", unix_time()}, {"from_step", from_step}, {"to_step", to_step}, {"cause", cause}}));
  record_.write(entry_.set("rollbacks", rollbacks_));
}

void Logger::publish_model() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(RunFolder::draft_path(input_.out)))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  record_.write(entry_.set("model_files", names));
  folder_.publish_model();
}

void Logger::reach_target() { result_.outcome.time_to_target = record_.earlier_time() + (unix_time() - started_); }

void Logger::record_end(Ending ending, const std::string& cause) {
  record_.write(entry_.set("ended_unix_s", unix_time())
                    .set("ending", name_of(ending))
                    .set("cause", cause.empty() ? Json() : Json(cause))
                    .set("last_step", result_.steps)
                    .set("model_step", result_.outcome.model_step)
                    .set("stall_s", sums_.stall_time)
                    .set("evaluation_time_s", sums_.evaluation_time)
                    .set("time_to_target_s", result_.outcome.time_to_target));
}

void Logger::close(Closing closing) {
  metrics_flusher()();
  note_spikes(closing.detector);
  result_.outcome.ending = closing.ending;
  result_.outcome.model_step = closing.model_step;
  result_.failure = closing.cause;
  if (made_steps()) result_.measured = means();
  result_.last_step = {std::move(closing.last_step), closing.cause.empty() ? last_time_ : Seconds(0)};
  result_.loads = std::move(closing.loads);
  // The record comes last, so a run that it calls complete has its reports.
  if (made_steps() || !record_.ended(closing.ending, result_.steps) || !std::filesystem::exists(result_.report_file))
    write_reports();
  record_end(closing.ending, closing.cause);
}

void Logger::write_loads(const ExpertLoads& loads) const {
  if (loads.empty()) return;
  std::string text = "layer,expert,tokens\n";
  for (const auto& [layer, rows] : loads) {
    for (std::size_t expert = 0; expert < rows.size(); ++expert)
      text += fmt::format("{},{},{}\n", layer, expert, rows[expert]);
  }
  write_text(RunFolder::loads_path(input_.out), text);
}

void Logger::write_reports() {
  const bool failed = !result_.failure.empty();
  write_loads(result_.loads);
  if (const auto& path = input_.request->trace; path && (made_steps() || failed)) {
    const plan::Trace trace = plan::run_trace(planned_.problem, planned_.plan, result_.last_step);
    write_text(*path, trace.json);
    if (!trace.cut.empty()) say("The trace is " + trace.cut);
  }
  result_.history = read_history(RunFolder::metrics_path(input_.out));
  write_text(result_.report_file, render(result_, Document::Form::Page));
  if (failed) say("The report is " + result_.report_file);
}

Measured Logger::means() const {
  Measured means = sums_;
  const int timed_steps = std::max(steps_made_ - 1, 1);
  means.step_time = sums_.step_time / timed_steps;
  means.phases = sums_.phases * (1.0 / timed_steps);
  means.tokens_per_s = static_cast<double>(planned_.run.job.tokens_per_step()) / means.step_time.value();
  return means;
}

}  // namespace caravan::run
