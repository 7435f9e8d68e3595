#include "run/run_page.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/table.h"
#include "base/text.h"
#include "plan/charts.h"
#include "run/run_sections.h"
#include "search/bottleneck.h"

namespace caravan::run {
namespace {

using html::Html;

Bytes predicted_memory(const RunPage& page) { return page.plan.peak(&estimate::StageMemory::total); }

std::string against(double ratio, const std::string& predicted) {
  if (std::abs(ratio - 1) < 0.005) return "as predicted";
  const std::string gap = ratio < 2 ? percent(std::abs(ratio - 1), 0) + (ratio > 1 ? " over" : " under")
                                    : fmt::format("{:.1f} times", ratio);
  return fmt::format("{} the predicted {}", gap, predicted);
}

Html headline_figures(const RunPage& page) {
  const RunSummary& run = page.summary;
  const estimate::Plan& plan = page.plan;
  const double slowdown = run.step_time / plan.step_time;
  return html::figures(
      {{"Last loss", fmt::format("{:.5g}", run.last_loss), fmt::format("from {:.5g}", run.first_loss)},
       {"Step", to_string(run.step_time), against(slowdown, to_string(plan.step_time))},
       {"Tokens/s", short_count(plan.tokens_per_s / slowdown), against(1 / slowdown, short_count(plan.tokens_per_s))},
       {"Peak memory", to_string(run.peak_memory),
        against(run.peak_memory / predicted_memory(page), to_string(predicted_memory(page)))}});
}

Html summary_section(const RunPage& page) {
  const int steps = page.summary.steps;
  const double tokens = static_cast<double>(page.problem.job.tokens_per_step()) * steps;
  const Html title =
      page.failure.empty()
          ? Html(fmt::format("Trained for {}, on {} tokens", counted(steps, "step"), short_count(tokens)))
          : html::styled("span", "alarm",
                         page.summary.outcome.ending == Ending::Stopped ? "The run was stopped before its end"
                                                                        : "The run failed, and saved no model");
  Html content = page.failure.empty() ? Html() : html::tag("pre", page.failure);
  if (page.timed) content += headline_figures(page);
  content += html::tag("p", outcome_text(page.summary.outcome));
  return html::section("summary", title, describe(page.plan.layout, page.problem.job) + ".", content);
}

Html warnings_section(const std::vector<RunWarning>& warnings) {
  if (warnings.empty()) return {};
  std::vector<std::string> lines;
  lines.reserve(warnings.size());
  for (const auto& [step, text] : warnings)
    lines.push_back(fmt::format("{}: {}", step == 0 ? "At the start" : fmt::format("After step {}", step), text));
  return html::section("warnings", "Warnings", "From all starts of the run.", html::bullets(lines));
}

template <typename Amount>
struct Comparison {
  std::string label;
  Amount measured;
  Amount predicted;
};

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

Html phases_section(const RunPage& page) {
  std::vector<Comparison<Seconds>> list;
  for (const schedule::Phase phase : phases_of(page.summary, page.plan))
    list.push_back({search::phase_label(phase), page.summary.phases[phase], page.plan.phases[phase]});
  const bool brief = page.summary.step_time < Seconds(1);
  return html::section("time", "Where the time goes",
                       "A step's mean over the ranks, without the first step if there are more.",
                       paired_bars(list, Seconds(brief ? 1e-3 : 1), brief ? "Milliseconds" : "Seconds"));
}

Html peak_section(const RunPage& page) {
  const bool small = page.summary.peak_memory < kGiB;
  return html::section(
      "memory", "Peak memory",
      fmt::format("Of the fullest rank, which may use {}.", to_string(page.problem.cluster.accelerator.memory)),
      paired_bars<Bytes>({{"peak", page.summary.peak_memory, predicted_memory(page)}}, small ? kGiB / 1024 : kGiB,
                         small ? "MiB" : "GiB"));
}

}  // namespace

std::string run_html(const RunPage& page) {
  const auto& [model, cluster, job, software] = page.problem;
  const History& history = page.history;
  const bool spreads_experts = !page.loads.empty() && page.plan.layout.ep > 1;

  Html body = summary_section(page) + warnings_section(page.summary.outcome.warnings);
  body += html::columns(loss_section(history) + gradient_section(history));
  body += validation_section(history);
  body += html::columns(throughput_section(history, page.plan.tokens_per_s) +
                        (spreads_experts ? imbalance_section(history) : Html()));
  body += loads_section(page.loads);
  const Html about = plan::job_section(page.problem);
  body += !page.timed ? about : html::columns(phases_section(page) + html::stacked(peak_section(page) + about));
  if (page.timed || !page.failure.empty()) body += plan::last_step_section(page.problem, page.plan, page.last_step);
  return html::document(
      "training run", fmt::format("{} on {}", model.name, counted(job.gpus, "rank")),
      fmt::format("The run in {}. Figures are measured, unless they are marked as predicted.", page.folder), body);
}

}  // namespace caravan::run
