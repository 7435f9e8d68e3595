#include "diagnose/report.h"

#include <cmath>

#include "plan/findings.h"
#include "plan/plan_row.h"
#include "search/bottleneck.h"

namespace caravan::diagnose {
namespace {

using estimate::StageMemory;

std::string measured_text(const Diagnosis& diagnosis) {
  const Measurement& measured = diagnosis.measured;
  std::string text = fmt::format("Measured: {} a step", to_string(measured.step_time));
  if (diagnosis.tokens_per_s) text += fmt::format(", {} tokens/s", short_count(*diagnosis.tokens_per_s));
  if (measured.reports > 0) {
    text += fmt::format("\n  The median of {} in a {} log, from {}; {} left out as warm-up",
                        counted(measured.reports, "report"), name_of(diagnosis.format.value()), measured.basis,
                        measured.warm_up);
    if (measured.restarts > 0) text += ", over " + counted(measured.restarts + 1, "start");
  }
  text += ".\n";
  if (const auto& comparison = diagnosis.comparison) {
    text += fmt::format("  {} MFU by causal FLOPs, or {} with attention unmasked.\n", percent(comparison->mfu),
                        percent(comparison->unmasked_mfu));
  }
  std::vector<std::string> own;
  if (measured.logged_flop_rate) own.push_back(to_string(*measured.logged_flop_rate) + " a GPU");
  if (measured.logged_mfu) own.push_back(percent(*measured.logged_mfu) + " MFU, against the bf16 peak");
  if (!own.empty()) text += fmt::format("  By its own count the log has {}.\n", join(own, " and "));
  return text;
}

void add_prediction(Document& document, const Measurement& measured, const Comparison& comparison) {
  const estimate::Plan& plan = comparison.predicted;
  const estimate::Problem& problem = comparison.problem;
  std::vector<std::string> lines{fmt::format("{} on {} x {}: {}", problem.model.name, with_commas(problem.job.gpus),
                                             problem.cluster.accelerator.name, describe(plan.layout, problem.job))};
  const auto add_memory = [&](const char* kind, const std::optional<Bytes>& logged, Bytes predicted) {
    if (!logged) return;
    lines.push_back(
        fmt::format("Peak {} memory: {} logged, {} predicted.", kind, to_string(*logged), to_string(predicted)));
  };
  add_memory("allocated", measured.peak_allocated, plan.peak(&StageMemory::allocated));
  add_memory("reserved", measured.peak_reserved, plan.peak(&StageMemory::reserved));
  const char* const verdict = comparison.within_range               ? "within"
                              : comparison.unexplained > Seconds(0) ? "slower than"
                                                                    : "faster than";
  document.section()
      .say(fmt::format("Predicted: {} a step (likely {} to {}), {} MFU. The run is {} that range.",
                       to_string(plan.step_time), to_string(plan.fastest_likely), to_string(plan.slowest_likely),
                       percent(plan.mfu), verdict))
      .list(lines);
}

/// Parts of a step, each with its share.
Table shares_table(const char* heading, const std::vector<Timer>& parts, Seconds step_time) {
  Table table({heading, "Time", "Share"});
  for (const auto& [name, time] : parts) {
    const std::string sign = time < Seconds(0) ? "-" : "";
    table.add({name, sign + to_string(Seconds(std::abs(time.value()))), percent(time / step_time)});
  }
  return table;
}

std::vector<Timer> predicted_parts(const Comparison& comparison) {
  std::vector<Timer> parts;
  for (const auto phase : all_values<schedule::Phase>()) {
    const Seconds time = comparison.predicted.phases[phase];
    if (time > Seconds(0)) parts.push_back({search::phase_label(phase), time});
  }
  parts.push_back({"unexplained", comparison.unexplained});
  return parts;
}

std::string better_text(const Comparison& comparison) {
  if (!comparison.better) return "No layout that fits and can be launched is predicted to be clearly faster.";
  const std::string recomputation = fmt::format("recomputation: {}", name_of(comparison.better->layout.recompute));
  return fmt::format(
      "A better layout is predicted at {} a step, {} more tokens/s than is predicted for this one:\n  {}\n  ({})",
      to_string(comparison.better->step_time), percent(comparison.gain(), 0), as_flags(comparison.better->layout),
      recomputation);
}

std::vector<std::string> findings_of(const Diagnosis& diagnosis) {
  return findings(diagnosis.measured, diagnosis.comparison);
}

std::vector<std::string> assumptions_of(const Diagnosis& diagnosis) {
  return diagnosis.comparison ? plan::assumptions(diagnosis.comparison->problem) : std::vector<std::string>();
}

/// Null where nothing is predicted.
template <typename Value>
std::optional<Value> compared(const Diagnosis& diagnosis, Value Comparison::*member) {
  return diagnosis.comparison ? std::optional(*diagnosis.comparison.*member) : std::nullopt;
}

/// A measurement, with the rates that follow from the job and the model.
struct Measured : Measurement {
  std::optional<double> tokens_per_s;
  std::optional<double> mfu;
  std::optional<double> unmasked_mfu;
};

void list_columns(Columns<Measured>& columns) {
  columns.name("Measured");
  columns.add("step_time_s", &Measured::step_time);
  columns.add("tokens_per_s", &Measured::tokens_per_s);
  columns.add("mfu", &Measured::mfu);
  columns.add("basis", &Measured::basis);
  columns.add("unmasked_mfu", &Measured::unmasked_mfu);
  columns.add("logged_mfu", &Measured::logged_mfu);
  columns.add("logged_flops_per_gpu_per_s", &Measured::logged_flop_rate);
  columns.add("reports", &Measured::reports);
  columns.add("warm_up_reports", &Measured::warm_up);
  columns.add("restarts", &Measured::restarts);
  columns.add("spikes", &Measured::spikes);
  columns.add("drift", &Measured::drift);
  columns.add("peak_allocated_bytes", &Measured::peak_allocated);
  columns.add("peak_reserved_bytes", &Measured::peak_reserved);
  columns.add("timers", &Measured::timers);
}

std::string added_text(const Diagnosis& diagnosis) {
  if (!diagnosis.added_to) return "";
  return fmt::format("{} {}. To learn from it, give that to plan, estimate or rent as --measured.",
                     diagnosis.was_there ? "This run was already in" : "Added the run to",
                     printable(*diagnosis.added_to));
}

struct Better {
  double gain = 0;
  plan::PlanRow plan;
};

void list_columns(Columns<Better>& columns) {
  columns.name("Better");
  columns.add("gain", &Better::gain);
  columns.add("plan", &Better::plan);
}

}  // namespace

void list_columns(Columns<Input>& columns) {
  // It has no name, so it is a dictionary in Python, where `from` cannot be an attribute.
  columns.add("flag", "Input", &Input::flag).shown([](const Input& input) { return input.flag + ' ' + input.value; });
  columns.add("value", &Input::value);
  columns.add("from", "From", &Input::from);
  columns.add("detail", "<", &Input::detail);
}

void list_columns(Columns<Spikes>& columns) {
  columns.name("Spikes");
  columns.add("count", &Spikes::count);
  columns.add("lost", &Spikes::lost);
  columns.add("period_steps", &Spikes::period);
}

void list_columns(Columns<Timer>& columns) {
  columns.name("Timer");
  columns.add("name", &Timer::name);
  columns.add("time_s", &Timer::time);
}

void list_columns(Columns<RunCalibration>& columns) {
  columns.name("Calibration");
  columns.add("path", &RunCalibration::path);
  columns.add("factor", &RunCalibration::factor);
  columns.add("scaled", [](const RunCalibration& /*row*/) { return kScaledFigures; });
}

void list_columns(Columns<Diagnosis>& columns) {
  using Row = Diagnosis;
  columns.name("Diagnosis", "A real run beside its prediction. The columns of speed are the measured ones.");
  columns.add("format", &Row::format);
  columns
      .add("measured",
           [](const Row& row) {
             return Measured{row.measured, row.tokens_per_s, compared(row, &Comparison::mfu),
                             compared(row, &Comparison::unmasked_mfu)};
           })
      .when(&Row::has_steps);
  columns.add("oom", &Row::ran_out_of_memory);
  columns.add("predicted", [](const Row& row) {
    return row.comparison ? std::optional(plan::settled_row(row.comparison->problem, row.comparison->predicted))
                          : std::nullopt;
  });
  columns.add("within_range", [](const Row& row) { return compared(row, &Comparison::within_range); });
  columns.add("unexplained_s", [](const Row& row) { return compared(row, &Comparison::unexplained); });
  columns.add("findings", findings_of);
  columns.add("better", [](const Row& row) -> std::optional<Better> {
    if (!row.comparison || !row.comparison->better) return std::nullopt;
    return Better{row.comparison->gain(), plan::PlanRow(*row.comparison->better)};
  });
  columns.add("changes",
              [](const Row& row) { return compared(row, &Comparison::changes).value_or(std::vector<plan::Change>()); });
  columns.add("faster_settings", [](const Row& row) {
    return compared(row, &Comparison::faster).value_or(std::vector<plan::FasterSetting>());
  });
  columns.add("calibration", &Row::calibration);
  columns.add("added_to", &Row::added_to);
  columns.add("inputs", &Row::inputs);
  columns.add("missing", &Row::missing);
  columns.add("notes", &Row::notes);
  columns.add("assumptions", assumptions_of);
}

void compose(Document& document, const Diagnosis& diagnosis) {
  const Measurement& measured = diagnosis.measured;
  const auto& comparison = diagnosis.comparison;
  if (diagnosis.ran_out_of_memory) document.section().say("The run ran out of memory.");
  if (!diagnosis.has_steps()) {
    document.section().say(added_text(diagnosis));
    document.section().table(Table::of(diagnosis.inputs));
    return;
  }
  document.section().say(measured_text(diagnosis));
  if (comparison) {
    add_prediction(document, measured, *comparison);
    document.section().table(
        shares_table("<Where the time probably goes", predicted_parts(*comparison), measured.step_time));
  } else {
    document.section().say(fmt::format("For the MFU and a prediction, give {}.", join(diagnosis.missing)));
  }
  std::vector<Timer> timers = measured.timers;
  std::erase_if(timers, [&](const Timer& timer) { return timer.time / measured.step_time < 0.01; });
  document.section().table(shares_table("<The log's timers, which may overlap", timers, measured.step_time));
  document.section("findings", "Findings:").list(findings_of(diagnosis));
  if (comparison) {
    document.section().say(better_text(*comparison));
    std::vector<std::string> changes;
    for (const plan::Change& change : comparison->changes) changes.push_back(change.text());
    document.section("changes", "To change for it:").list(changes);
  }
  if (const auto& calibration = diagnosis.calibration) {
    document.section().say(fmt::format("Saved {}, in which a factor of {:.3f} scales\n  {}.", calibration->path,
                                       calibration->factor, kScaledFigures));
  }
  document.section().say(added_text(diagnosis));
  document.section().table(Table::of(diagnosis.inputs));
  document.section("notes", "Notes:").list(diagnosis.notes);
  document.section("assumed", "Assumed:").list(assumptions_of(diagnosis));
}

}  // namespace caravan::diagnose
