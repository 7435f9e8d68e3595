#include "diagnose/diagnosis_report.h"

#include <cmath>

#include "base/names.h"
#include "base/report/table.h"
#include "plan/findings.h"
#include "plan/plan_row.h"
#include "search/bottleneck.h"

namespace caravan::diagnose {
namespace {

using estimate::StageMemory;

std::string list(std::string_view title, const std::vector<std::string>& lines) {
  return lines.empty() ? "" : fmt::format("\n{}:\n  {}\n", title, join(lines, "\n  "));
}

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

std::string memory_text(const Measurement& measured, const estimate::Plan& plan) {
  std::string text;
  const auto add = [&](const char* kind, const std::optional<Bytes>& logged, Bytes predicted) {
    if (!logged) return;
    text += fmt::format("  Peak {} memory: {} logged, {} predicted.\n", kind, to_string(*logged), to_string(predicted));
  };
  add("allocated", measured.peak_allocated, plan.peak(&StageMemory::allocated));
  add("reserved", measured.peak_reserved, plan.peak(&StageMemory::reserved));
  return text;
}

std::string predicted_text(const Measurement& measured, const Comparison& comparison) {
  const estimate::Plan& plan = comparison.predicted;
  const estimate::Problem& problem = comparison.problem;
  Table table({"<Where the time probably goes", "Time", "Share"});
  const auto row = [&](const std::string& label, Seconds time) {
    const std::string sign = time < Seconds(0) ? "-" : "";
    table.add({label, sign + to_string(Seconds(std::abs(time.value()))), percent(time / measured.step_time)});
  };
  for (const auto phase : all_values<schedule::Phase>()) {
    if (plan.phases[phase] > Seconds(0)) row(search::phase_label(phase), plan.phases[phase]);
  }
  row("unexplained", comparison.unexplained);
  const char* const verdict = comparison.within_range               ? "within"
                              : comparison.unexplained > Seconds(0) ? "slower than"
                                                                    : "faster than";
  return fmt::format(
      "\nPredicted: {} a step (likely {} to {}), {} MFU. The run is {} that range.\n  {} on {} x {}: {}\n{}\n{}",
      to_string(plan.step_time), to_string(plan.fastest_likely), to_string(plan.slowest_likely), percent(plan.mfu),
      verdict, problem.model.name, with_commas(problem.job.gpus), problem.cluster.accelerator.name,
      describe(plan.layout, problem.job), memory_text(measured, plan), table.render());
}

std::string timers_text(const Measurement& measured) {
  if (measured.timers.empty()) return "";
  Table table({"<The log's timers, which may overlap", "Time", "Share"});
  for (const auto& [name, time] : measured.timers) {
    if (time / measured.step_time >= 0.01) table.add({name, to_string(time), percent(time / measured.step_time)});
  }
  return '\n' + table.render();
}

std::string better_text(const Comparison& comparison) {
  if (!comparison.better) return "\nNo layout that fits is predicted to be clearly faster.\n";
  const std::string recomputation = fmt::format("recomputation: {}", name_of(comparison.better->layout.recompute));
  return fmt::format(
      "\nA better layout is predicted at {} a step, {} more tokens/s than is predicted for this one:\n  {}\n  ({})\n",
      to_string(comparison.better->step_time), percent(comparison.gain(), 0), as_flags(comparison.better->layout),
      recomputation);
}

std::string inputs_text(const std::vector<Input>& inputs) {
  if (inputs.empty()) return "";
  Table table({"<Input", "<From", "<"});
  for (const auto& [flag, value, origin, detail] : inputs) {
    table.add({flag + ' ' + printable(value), std::string(name_of(origin)), detail});
  }
  return '\n' + table.render();
}

Json measured_json(const Diagnosis& diagnosis) {
  const Measurement& measured = diagnosis.measured;
  const auto& comparison = diagnosis.comparison;
  Json timers = Json::list();
  for (const auto& [name, time] : measured.timers) timers.push(Json::object({{"name", name}, {"time_s", time}}));
  const auto& [count, lost, period] = measured.spikes;
  return Json::object({{"step_time_s", measured.step_time},
                       {"basis", measured.basis},
                       {"tokens_per_s", diagnosis.tokens_per_s},
                       {"mfu", comparison ? Json(comparison->mfu) : Json()},
                       {"unmasked_mfu", comparison ? Json(comparison->unmasked_mfu) : Json()},
                       {"logged_mfu", measured.logged_mfu},
                       {"logged_flops_per_gpu_per_s", measured.logged_flop_rate},
                       {"reports", measured.reports},
                       {"warm_up_reports", measured.warm_up},
                       {"restarts", measured.restarts},
                       {"spikes", Json::object({{"count", count}, {"lost", lost}, {"period_steps", period}})},
                       {"drift", measured.drift},
                       {"peak_allocated_bytes", measured.peak_allocated},
                       {"peak_reserved_bytes", measured.peak_reserved},
                       {"timers", timers}});
}

}  // namespace

std::string diagnosis_text(const Diagnosis& diagnosis) {
  const auto& comparison = diagnosis.comparison;
  std::string text = measured_text(diagnosis);
  text += comparison ? predicted_text(diagnosis.measured, *comparison)
                     : fmt::format("\nFor the MFU and a prediction, give {}.\n", join(diagnosis.missing));
  text += timers_text(diagnosis.measured) + list("Findings", findings(diagnosis.measured, comparison));
  if (comparison) text += better_text(*comparison);
  if (diagnosis.calibration) {
    text += fmt::format("\nSaved {}, in which a factor of {:.3f} scales\n  {}.\n", diagnosis.calibration_path,
                        diagnosis.calibration->factor, kScaledFigures);
  }
  text += inputs_text(diagnosis.inputs) + list("Notes", diagnosis.notes);
  return comparison ? text + list("Assumed", plan::assumptions(comparison->problem)) : text;
}

Json diagnosis_json(const Diagnosis& diagnosis) {
  const auto& comparison = diagnosis.comparison;
  Json inputs = Json::list();
  for (const auto& [flag, value, origin, detail] : diagnosis.inputs) {
    inputs.push(Json::object({{"flag", flag}, {"value", value}, {"from", name_of(origin)}, {"detail", detail}}));
  }
  Json better;
  if (comparison && comparison->better) {
    better = Json::object({{"gain", comparison->gain()}, {"plan", to_json(plan::PlanRow(*comparison->better))}});
  }
  Json calibration;
  if (diagnosis.calibration) {
    calibration = Json::object(
        {{"path", diagnosis.calibration_path}, {"factor", diagnosis.calibration->factor}, {"scaled", kScaledFigures}});
  }
  return Json::object({{"format", diagnosis.format ? Json(name_of(*diagnosis.format)) : Json()},
                       {"measured", measured_json(diagnosis)},
                       {"predicted", comparison ? to_json(plan::PlanRow(comparison->predicted)) : Json()},
                       {"within_range", comparison ? Json(comparison->within_range) : Json()},
                       {"unexplained_s", comparison ? Json(comparison->unexplained) : Json()},
                       {"findings", findings(diagnosis.measured, comparison)},
                       {"better", better},
                       {"calibration", calibration},
                       {"inputs", inputs},
                       {"missing", diagnosis.missing},
                       {"notes", diagnosis.notes},
                       {"assumptions", comparison ? Json(plan::assumptions(comparison->problem)) : Json::list()}});
}

}  // namespace caravan::diagnose
