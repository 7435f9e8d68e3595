#include "run/run_report.h"

#include <algorithm>
#include <cmath>

#include "base/report/chart.h"
#include "base/report/page.h"
#include "plan/charts.h"
#include "plan/plan_row.h"
#include "run/charts.h"
#include "search/bottleneck.h"

namespace caravan::run {
namespace {

using html::Html;

template <typename Amount>
struct Comparison {
  std::string label;
  Amount measured;
  Amount predicted;
};

/// Those that took a microsecond or more, or were predicted to.
std::vector<Comparison<Seconds>> compare_phases(const Measured& measured, const estimate::Plan& plan) {
  std::vector<Comparison<Seconds>> list;
  for (const schedule::Phase phase : all_values<schedule::Phase>()) {
    if (measured.phases[phase] + plan.phases[phase] >= Seconds(1e-6))
      list.push_back({search::phase_label(phase), measured.phases[phase], plan.phases[phase]});
  }
  return list;
}

/// On a GPU the measured memory is that of tensors alone, and so is the predicted one beside it.
Bytes predicted_memory(const TrainResult& run) {
  const bool on_gpu = run.problem->cluster.accelerator.kind == cluster::DeviceKind::Gpu;
  return on_gpu ? run.plan->peak(&estimate::StageMemory::allocated) : run.plan->peak(&estimate::StageMemory::total);
}

/// A line for each thing that there is to say.
std::string outcome_text(const TrainResult& run) {
  const Outcome& outcome = run.outcome;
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
  const Measured measured = run.measured.value_or(Measured());
  if (measured.stall_time > Seconds(0))
    text += fmt::format("Saving held up the training for {}.\n", to_string(measured.stall_time));
  if (measured.evaluation_time > Seconds(0))
    text += fmt::format("Evaluating took {}.\n", to_string(measured.evaluation_time));
  return text;
}

Table comparison_table(const TrainResult& run, const Measured& measured) {
  const estimate::Plan& plan = *run.plan;
  Table table({"<", "Predicted", "Measured"});
  for (const auto& phase : compare_phases(measured, plan))
    table.add({phase.label, to_string(phase.predicted), to_string(phase.measured)});
  table.add({"step", to_string(plan.step_time), to_string(measured.step_time)});
  table.add({"tokens/s", short_count(plan.tokens_per_s), short_count(measured.tokens_per_s)});
  table.add({"peak memory", to_string(predicted_memory(run)), to_string(measured.peak_memory)});
  return table;
}

std::string against(double ratio, const std::string& predicted) {
  if (std::abs(ratio - 1) < 0.005) return "as predicted";
  const std::string gap = ratio < 2 ? percent(std::abs(ratio - 1), 0) + (ratio > 1 ? " over" : " under")
                                    : fmt::format("{:.1f} times", ratio);
  return fmt::format("{} the predicted {}", gap, predicted);
}

Html headline_figures(const TrainResult& run, const Measured& measured) {
  const estimate::Plan& plan = *run.plan;
  const double slowdown = measured.step_time / plan.step_time;
  const Bytes memory = predicted_memory(run);
  return html::figures(
      {{"Last loss", fmt::format("{:.5g}", run.history.last_loss), fmt::format("from {:.5g}", run.history.first_loss)},
       {"Step", to_string(measured.step_time), against(slowdown, to_string(plan.step_time))},
       {"Tokens/s", short_count(measured.tokens_per_s), against(1 / slowdown, short_count(plan.tokens_per_s))},
       {"Peak memory", to_string(measured.peak_memory), against(measured.peak_memory / memory, to_string(memory))}});
}

Html summary_section(const TrainResult& run) {
  const layout::Job& job = run.problem->job;
  const double tokens = static_cast<double>(job.tokens_per_step()) * run.steps;
  const Html title =
      run.failure.empty()
          ? Html(fmt::format("Trained for {}, on {} tokens", counted(run.steps, "step"), short_count(tokens)))
          : html::styled("span", "alarm",
                         run.outcome.ending == Ending::Stopped ? "The run was stopped before its end"
                                                               : "The run failed, and saved no model");
  Html content = run.failure.empty() ? Html() : html::tag("pre", run.failure);
  if (run.measured) content += headline_figures(run, *run.measured);
  content += html::tag("p", outcome_text(run));
  return html::section("summary", title, describe(run.plan->layout, job) + ".", content);
}

Html warnings_section(const std::vector<RunWarning>& warnings) {
  if (warnings.empty()) return {};
  std::vector<std::string> lines;
  lines.reserve(warnings.size());
  for (const auto& [step, text] : warnings)
    lines.push_back(fmt::format("{}: {}", step == 0 ? "At the start" : fmt::format("After step {}", step), text));
  return html::section("warnings", "Warnings", "From all starts of the run.", html::bullets(lines));
}

/// Two bars for each, on a scale of `unit`s.
template <typename Amount>
Html paired_bars(const std::vector<Comparison<Amount>>& list, Amount unit, const std::string& unit_name) {
  const std::vector<html::Series> key{{"Measured", "blue"}, {"Predicted", "grey"}};
  std::vector<std::string> labels;
  Amount most;
  for (const auto& [label, measured, predicted] : list) {
    labels.push_back(label);
    most = std::max({most, measured, predicted});
  }
  html::Chart chart(html::number_axis(unit_name, 1.4 * (most / unit)), html::row_axis("", labels),
                    36 * static_cast<double>(list.size()));
  for (std::size_t i = 0; i < 2 * list.size(); ++i) {
    const auto& [label, measured, predicted] = list[i / 2];
    const Amount amount = i % 2 == 0 ? measured : predicted;
    const double top = static_cast<double>(i) / 2 + (i % 2 == 0 ? 0.12 : 0);
    chart.box({{0, top}, {amount / unit, top + 0.38}}, key[i % 2].colour,
              fmt::format("{} {}: {}", key[i % 2].name, label, to_string(amount)));
    chart.text({amount / unit, top + 0.19}, to_string(amount), html::Anchor::Start, {6, 0}, i % 2 == 0 ? "strong" : "");
  }
  return html::legend(key) + chart.render("Measured beside predicted, in " + unit_name, "named");
}

Html phases_section(const Measured& measured, const estimate::Plan& plan) {
  const bool brief = measured.step_time < Seconds(1);
  return html::section(
      "time", "Where the time goes", "A step's mean over the ranks, without the first step if there are more.",
      paired_bars(compare_phases(measured, plan), Seconds(brief ? 1e-3 : 1), brief ? "Milliseconds" : "Seconds"));
}

Html peak_section(const TrainResult& run, Bytes peak) {
  const bool small = peak < kGiB;
  return html::section(
      "memory", "Peak memory",
      fmt::format("Of the fullest rank, which may use {}.", to_string(run.problem->cluster.accelerator.memory)),
      paired_bars<Bytes>({{"peak", peak, predicted_memory(run)}}, small ? kGiB / 1024 : kGiB, small ? "MiB" : "GiB"));
}

void draw_page(Document& document, const TrainResult& run) {
  const estimate::Problem& problem = *run.problem;
  const estimate::Plan& plan = *run.plan;
  document.head("training run", fmt::format("{} on {}", problem.model.name, counted(problem.job.gpus, "rank")),
                fmt::format("The run in {}. Figures are measured, unless they are marked as predicted.", run.folder));
  document.drawn(summary_section(run));
  document.drawn(warnings_section(run.outcome.warnings));
  document.drawn(html::columns(loss_section(run.history) + gradient_section(run.history)));
  document.drawn(validation_section(run.history));
  document.drawn(throughput_section(run.history, plan.tokens_per_s)).half_width();
  if (!run.loads.empty() && plan.layout.ep > 1) document.drawn(imbalance_section(run.history)).half_width();
  document.drawn(loads_section(run.loads));
  const Html about = plan::job_section(problem);
  document.drawn(run.measured ? html::columns(phases_section(*run.measured, plan) +
                                              html::stacked(peak_section(run, run.measured->peak_memory) + about))
                              : about);
  if (run.measured || !run.failure.empty()) document.drawn(plan::last_step_section(problem, plan, run.last_step));
}

}  // namespace

void add_warning(std::vector<RunWarning>& warnings, RunWarning warning) {
  if (std::ranges::count(warnings, warning.text, &RunWarning::text) == 0) warnings.push_back(std::move(warning));
}

void list_columns(Columns<Validation>& columns) {
  columns.name("Validation", "One evaluation.");
  columns.add("step", &Validation::step);
  columns.add("loss", &Validation::loss);
}

void list_columns(Columns<Spike>& columns) {
  columns.name("Spike", "A rise of the loss that has not been undone.");
  columns.add("first_step", &Spike::first_step);
  columns.add("calm_loss", &Spike::calm_loss);
  columns.add("checkpoint_step", &Spike::checkpoint_step);
}

void list_columns(Columns<Outcome>& columns) {
  columns.add("ending", &Outcome::ending);
  columns.add("model_step", &Outcome::model_step);
  columns.add("initial_validation_loss", &Outcome::initial_validation);
  columns.add("validation_loss", [](const Outcome& row) {
    return row.last_validation ? std::optional(row.last_validation->loss) : std::nullopt;
  });
  columns.add("best_validation", &Outcome::best_validation);
  columns.add("target_loss", &Outcome::target_loss);
  columns.add("time_to_target_s", &Outcome::time_to_target);
  columns.add("rollbacks", &Outcome::rollbacks);
  columns.add("unrecovered_spikes", &Outcome::spikes);
  columns.add("warnings", [](const Outcome& row) {
    std::vector<std::string> texts;
    std::ranges::transform(row.warnings, std::back_inserter(texts), &RunWarning::text);
    return texts;
  });
}

void list_columns(Columns<Measured>& columns) {
  columns.name("Measured", "What one start of a run measured.");
  columns.add("step_time_s", &Measured::step_time);
  columns.add("tokens_per_s", &Measured::tokens_per_s);
  columns.add("phases", &Measured::phases);
  columns.add("peak_memory_bytes", &Measured::peak_memory);
  columns.add("stall_s", &Measured::stall_time);
  columns.add("evaluation_time_s", &Measured::evaluation_time);
}

void list_columns(Columns<TrainResult>& columns) {
  const auto made_steps = [](const TrainResult& run) { return run.measured.has_value(); };
  columns.name("TrainResult", "A run that has ended with a model.");
  columns.add("steps", &TrainResult::steps);
  columns.add("loss", [](const TrainResult& run) { return run.history.last_loss; }).when(made_steps);
  columns.add("model_folder", &TrainResult::model_folder);
  columns.add("report", &TrainResult::report_file);
  columns.include(&TrainResult::outcome);
  columns.add("measured", &TrainResult::measured).omit_null();
  columns.add("predicted", [](const TrainResult& run) { return plan::settled_row(*run.problem, *run.plan); })
      .when(made_steps);
}

void compose(Document& document, const TrainResult& result) {
  if (document.is_page()) return draw_page(document, result);
  const std::string steps = counted(result.steps, "step");
  document.section()
      .say(result.measured
               ? fmt::format("Loss {:.4f} to {:.4f} in {}. The model is in {}\nThe report is {}",
                             result.history.first_loss, result.history.last_loss, steps, result.model_folder,
                             result.report_file)
               : fmt::format("The run is already complete, after {}. The model is in {}", steps, result.model_folder))
      .say(outcome_text(result));
  if (result.measured) document.section().table(comparison_table(result, *result.measured));
}

}  // namespace caravan::run
