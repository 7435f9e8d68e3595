#include "run/run_report.h"

#include <algorithm>

#include "base/names.h"
#include "base/report/table.h"
#include "plan/plan_row.h"
#include "search/bottleneck.h"

namespace caravan::run {
namespace {

double tokens_per_s(const RunSummary& run, const layout::Job& job) {
  return static_cast<double>(job.tokens_per_step()) / run.step_time.value();
}

}  // namespace

Json validation_json(const std::optional<Validation>& validation) {
  return validation ? Json::object({{"step", validation->step}, {"loss", validation->loss}}) : Json();
}

Json spikes_json(const std::vector<Spike>& spikes) {
  Json list = Json::list();
  for (const auto& [first_step, calm_loss, checkpoint_step] : spikes)
    list.push(
        Json::object({{"first_step", first_step}, {"calm_loss", calm_loss}, {"checkpoint_step", checkpoint_step}}));
  return list;
}

void add_warning(std::vector<RunWarning>& warnings, RunWarning warning) {
  if (std::ranges::count(warnings, warning.text, &RunWarning::text) == 0) warnings.push_back(std::move(warning));
}

std::string outcome_text(const Outcome& outcome) {
  std::string text;
  for (const Spike& spike : outcome.spikes) {
    text +=
        fmt::format("The loss spiked at step {}, and has not come back to {:.4f}.", spike.first_step, spike.calm_loss);
    if (spike.checkpoint_step) {
      text += fmt::format(
          " The checkpoint of step {} is kept: to go back to it, move the later ones out of checkpoints/, "
          "and resume with --on-spike rollback.",
          *spike.checkpoint_step);
    }
    text += '\n';
  }
  if (outcome.initial_validation)
    text += fmt::format("Before the first step, the validation loss was {:.4f}.\n", *outcome.initial_validation);
  if (outcome.last_validation && outcome.best_validation) {
    text += fmt::format("The validation loss was {:.4f} at step {}; the best was {:.4f} at step {}.\n",
                        outcome.last_validation->loss, outcome.last_validation->step, outcome.best_validation->loss,
                        outcome.best_validation->step);
  }
  if (outcome.target_loss) {
    text += fmt::format("The target loss of {:g} was {}.\n", *outcome.target_loss,
                        outcome.time_to_target ? "reached in " + to_string(*outcome.time_to_target) : "not reached");
  }
  if (outcome.ending == Ending::Worsened && outcome.model_step)
    text += fmt::format("Validation had stopped improving. The model is that of step {}.\n", *outcome.model_step);
  if (outcome.rollbacks > 0) text += fmt::format("The run was rolled back {}.\n", counted(outcome.rollbacks, "time"));
  if (outcome.stall_time > Seconds(0))
    text += fmt::format("Saving held up the training for {}.\n", to_string(outcome.stall_time));
  if (outcome.evaluation_time > Seconds(0))
    text += fmt::format("Evaluating took {}.\n", to_string(outcome.evaluation_time));
  return text;
}

Json with_outcome(Json object, const Outcome& outcome) {
  const auto& last = outcome.last_validation;
  Json warnings = Json::list();
  for (const RunWarning& warning : outcome.warnings) warnings.push(warning.text);
  return object.set("ending", name_of(outcome.ending))
      .set("model_step", outcome.model_step)
      .set("initial_validation_loss", outcome.initial_validation)
      .set("validation_loss", last ? Json(last->loss) : Json())
      .set("best_validation", validation_json(outcome.best_validation))
      .set("target_loss", outcome.target_loss)
      .set("time_to_target_s", outcome.time_to_target)
      .set("rollbacks", outcome.rollbacks)
      .set("unrecovered_spikes", spikes_json(outcome.spikes))
      .set("warnings", warnings);
}

std::vector<schedule::Phase> phases_of(const RunSummary& run, const estimate::Plan& predicted) {
  auto phases = all_values<schedule::Phase>();
  std::erase_if(phases, [&](auto phase) { return run.phases[phase] + predicted.phases[phase] < Seconds(1e-6); });
  return phases;
}

std::string run_text(const RunSummary& run, const estimate::Plan& predicted, const layout::Job& job, bool on_gpu) {
  Table table({"<", "Predicted", "Measured"});
  for (const auto phase : phases_of(run, predicted)) {
    table.add({search::phase_label(phase), to_string(predicted.phases[phase]), to_string(run.phases[phase])});
  }
  table.add({"step", to_string(predicted.step_time), to_string(run.step_time)});
  table.add({"tokens/s", short_count(predicted.tokens_per_s), short_count(tokens_per_s(run, job))});
  const Bytes memory =
      on_gpu ? predicted.peak(&estimate::StageMemory::allocated) : predicted.peak(&estimate::StageMemory::total);
  table.add({"peak memory", to_string(memory), to_string(run.peak_memory)});
  return fmt::format("Loss {:.4f} to {:.4f} in {}. The model is in {}\nThe report is {}\n{}\n{}", run.first_loss,
                     run.last_loss, counted(run.steps, "step"), run.model_folder, run.report_file,
                     outcome_text(run.outcome), table.render());
}

Json run_json(const RunSummary& run, const estimate::Plan& predicted, const layout::Job& job) {
  const Json measured = Json::object({{"step_time_s", run.step_time},
                                      {"tokens_per_s", tokens_per_s(run, job)},
                                      {"phases", to_json(run.phases)},
                                      {"peak_memory_bytes", run.peak_memory},
                                      {"stall_s", run.outcome.stall_time},
                                      {"evaluation_time_s", run.outcome.evaluation_time}});
  const Json result = Json::object(
      {{"steps", run.steps}, {"loss", run.last_loss}, {"model_folder", run.model_folder}, {"report", run.report_file}});
  return with_outcome(result, run.outcome)
      .set("measured", measured)
      .set("predicted", to_json(plan::PlanRow(predicted)));
}

}  // namespace caravan::run
