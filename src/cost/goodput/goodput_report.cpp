#include "cost/goodput/goodput_report.h"

#include <fmt/core.h>

#include <cmath>

#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/sheet.h"
#include "base/report/table.h"
#include "base/text.h"

namespace caravan::goodput {
namespace {

using Facts = std::vector<std::pair<std::string, std::string>>;

constexpr std::string_view kNever =
    "The run would never end: it is interrupted, or reaches its time limit, before it can restart and save.";

double per_million_tokens(double amount, const RunTerms& terms) {
  return amount / static_cast<double>(terms.tokens) * 1e6;
}

Seconds waiting(const Progress& progress) { return progress.ends() ? progress.duration - progress.held : Seconds(0); }

/// Those that are not finite are written as null, or as an empty cell.
std::vector<std::pair<std::string_view, double>> figures_of(const Forecast& run, const RunTerms& terms) {
  const Progress& progress = run.progress;
  const double rate = terms.hazards.failure_rate;
  return {{"duration_s", progress.duration.value()},
          {"goodput", progress.goodput},
          {"mtbf_s", rate > 0 ? 1 / rate : std::numeric_limits<double>::infinity()},
          {"checkpoint_interval_s", progress.interval.value()},
          {"energy_kwh", run.energy_kwh},
          {"node_hours", run.node_hours},
          {"gpu_hours", run.gpu_hours},
          {"gpu_price_per_hour_usd", terms.tariff.usd_per_hour},
          {"cost_usd", run.cost_usd},
          {"cost_per_million_tokens_usd", per_million_tokens(run.cost_usd, terms)},
          {"work_s", run.work.value()},
          {"saving_s", progress.saving.value()},
          {"lost_work_s", progress.redone.value()},
          {"restarting_s", progress.restarting.value()},
          {"stalled_s", run.stalled.value()},
          {"waiting_s", waiting(progress).value()},
          {"failures", progress.failures},
          {"preemptions", progress.preemptions},
          {"restarts", progress.failures + progress.preemptions + progress.turns - 1},
          {"queue_turns", progress.turns},
          {"failures_per_1000_node_days", terms.failure_rate},
          {"checkpoint_time_s", terms.hazards.checkpoint_time.value()},
          {"restart_time_s", terms.hazards.restart_time.value()},
          {"repair_time_s", terms.repair_time.value()},
          {"stalled_without_spares_s", run.stalled_without_spares.value()}};
}

std::string losses(const Forecast& run) {
  const Progress& progress = run.progress;
  std::vector<std::string> parts;
  for (const auto& [time, cause] : {std::pair{progress.saving, "saving"},
                                    {progress.redone, "redoing lost work"},
                                    {progress.restarting, "restarting"},
                                    {run.stalled, "waiting for repairs"},
                                    {waiting(progress), "waiting for nodes"}}) {
    if (time > progress.duration * 1e-9) parts.push_back(fmt::format("{} {}", to_string(time), cause));
  }
  return parts.empty() ? "none" : join(parts);
}

std::string likely(const Forecast& run) {
  return fmt::format("likely {} to {}", to_string(run.shortest_likely), to_string(run.longest_likely));
}

std::string amount(double value) {
  return value >= 100 && value < 1e15 ? with_commas(std::llround(value)) : fmt::format("{:.3g}", value);
}

Facts details(const Forecast& run, const RunTerms& terms) {
  const Progress& progress = run.progress;
  const Hazards& hazards = terms.hazards;
  Facts facts{{"Time lost", losses(run)}};
  if (hazards.failure_rate > 0) {
    facts.emplace_back("Failures", fmt::format("{} expected, one every {} on {}, at {:.3g} in 1,000 node-days",
                                               amount(progress.failures), to_string(Seconds(1 / hazards.failure_rate)),
                                               counted(terms.nodes, "node"), terms.failure_rate));
    facts.emplace_back("Spare nodes", fmt::format("{} needed{}; with none, repairs would add {}", run.spares_needed,
                                                  terms.spares ? fmt::format(", {} given", *terms.spares) : "",
                                                  to_string(run.stalled_without_spares)));
  }
  if (hazards.preemption_rate > 0) {
    facts.emplace_back("Preemptions",
                       fmt::format("{} expected, one every {}, each with a wait of {}", amount(progress.preemptions),
                                   to_string(Seconds(1 / hazards.preemption_rate)), to_string(hazards.capacity_wait)));
  }
  const std::string when = progress.interval >= run.work
                               ? "none is due before the end"
                               : fmt::format("every {}{}", to_string(progress.interval),
                                             hazards.interval ? "" : ", which is the best interval");
  facts.emplace_back("Checkpoints", fmt::format("{} in {}; {}", to_string(terms.checkpoint_size),
                                                to_string(hazards.checkpoint_time), when));
  if (hazards.time_limit) {
    facts.emplace_back("Queue", fmt::format("{} of at most {}", counted(std::llround(progress.turns), "turn"),
                                            to_string(*hazards.time_limit)));
  }
  return facts;
}

html::Html interval_chart(const estimate::Plan& plan, const layout::Job& job, RunTerms terms, const Progress& chosen) {
  constexpr int kDoublings = 5;
  constexpr int kPointsEach = 8;
  html::Axis x{.title = "Training between checkpoints", .from = -kDoublings, .to = kDoublings};
  for (int at = 1 - kDoublings; at < kDoublings; at += 2)
    x.ticks.push_back({static_cast<double>(at), to_string(chosen.interval * std::exp2(at))});
  std::vector<html::Point> points;
  for (int i = -kDoublings * kPointsEach; i <= kDoublings * kPointsEach; ++i) {
    const double at = static_cast<double>(i) / kPointsEach;
    terms.hazards.interval = chosen.interval * std::exp2(at);
    points.push_back({at, 100 * forecast_run(plan, job, terms).progress.goodput});
  }
  html::Chart chart(x, html::number_axis("Goodput, %", 110), 210);
  chart.curve(points, "blue");
  const html::Point mark{0, 100 * chosen.goodput};
  chart.dot(mark, 6.5, "orange");
  chart.text(mark, percent(chosen.goodput), html::Anchor::Middle, {0, chosen.goodput > 0.5 ? 18.0 : -18.0});
  return chart.render("Goodput against the interval between checkpoints");
}

std::string title_of(const Forecast& run, const RunTerms& terms) {
  return fmt::format("The whole run: {} tokens in {}", short_count(static_cast<double>(terms.tokens)),
                     counted(run.steps, "step"));
}

}  // namespace

Json goodput_json(const estimate::Plan& plan, const layout::Job& job, const RunTerms& terms) {
  const Forecast run = forecast_run(plan, job, terms);
  Json answer = Json::object({{"tokens", terms.tokens}, {"steps", run.steps}, {"ends", run.progress.ends()}});
  for (const auto& [key, value] : figures_of(run, terms)) answer.set(key, value);
  answer.set("duration_range_s", std::vector{run.shortest_likely, run.longest_likely});
  answer.set("checkpoint_bytes", terms.checkpoint_size).set("spares_needed", run.spares_needed);
  return answer.set("assumed", terms.assumed);
}

std::string goodput_text(const estimate::Plan& plan, const layout::Job& job, const RunTerms& terms) {
  const Forecast run = forecast_run(plan, job, terms);
  std::string text = fmt::format("\n{} (predicted)\n", title_of(run, terms));
  if (run.progress.ends()) {
    Table table({"<", "<"});
    table.add({"Duration", fmt::format("{}, {}", to_string(run.progress.duration), likely(run))});
    table.add({"Goodput", percent(run.progress.goodput)});
    for (const auto& [name, value] : details(run, terms)) table.add({name, value});
    table.add({"Use", fmt::format("{} node-hours, {} kWh", amount(run.node_hours), amount(run.energy_kwh))});
    table.add(
        {"Cost", fmt::format("{} at {} a GPU-hour; {} a million tokens", dollars(run.cost_usd),
                             dollars(terms.tariff.usd_per_hour), dollars(per_million_tokens(run.cost_usd, terms)))});
    text += table.render();
  } else {
    text += fmt::format("{}\n", kNever);
  }
  if (!terms.assumed.empty()) text += "Assumed for the run:\n";
  for (const std::string& sentence : terms.assumed) text += fmt::format("- {}\n", sentence);
  return text;
}

html::Html goodput_section(const estimate::Plan& plan, const layout::Job& job, const RunTerms& terms) {
  const Forecast run = forecast_run(plan, job, terms);
  const html::Html assumed =
      terms.assumed.empty() ? html::Html() : html::folded("Assumed for the run", html::bullets(terms.assumed));
  if (!run.progress.ends()) return html::section("run", title_of(run, terms), kNever, assumed);
  const html::Html headline = html::figures(
      {{"Predicted duration", to_string(run.progress.duration), likely(run)},
       {"Predicted goodput", percent(run.progress.goodput), fmt::format("{} undisturbed", to_string(run.work))},
       {"Predicted cost", dollars(run.cost_usd),
        fmt::format("{} a million tokens, at {} a GPU-hour", dollars(per_million_tokens(run.cost_usd, terms)),
                    dollars(terms.tariff.usd_per_hour))},
       {"Predicted energy", amount(run.energy_kwh) + " kWh", fmt::format("in {} node-hours", amount(run.node_hours))}});
  return html::section(
      "run", title_of(run, terms), "Goodput is the share of the duration that goes into steps that are kept.",
      headline + html::facts(details(run, terms)) + interval_chart(plan, job, terms, run.progress) + assumed);
}

std::string plans_csv(const std::vector<estimate::Plan>& plans, const layout::Job& job,
                      const std::optional<RunTerms>& terms) {
  std::optional<Sheet> sheet;
  for (const estimate::Plan& plan : plans) {
    std::vector<Sheet::Cell> headings;
    std::vector<Sheet::Cell> cells;
    const auto add = [&](std::string_view heading, const Sheet::Cell& cell) {
      headings.emplace_back(heading);
      cells.push_back(cell);
    };
    add("layout", describe(plan.layout, job));
    add("gpus", job.gpus);
    add("fits", plan.fits());
    add("step_time_s", plan.step_time);
    add("tokens_per_s", plan.tokens_per_s);
    add("mfu", plan.mfu);
    if (terms) {
      const Forecast run = forecast_run(plan, job, *terms);
      for (const auto& [key, value] : figures_of(run, *terms)) add(key, value);
      add("shortest_likely_s", run.shortest_likely);
      add("longest_likely_s", run.longest_likely);
      add("checkpoint_bytes", terms->checkpoint_size);
      add("spares_needed", run.spares_needed);
    }
    if (!sheet) sheet.emplace(headings);
    sheet->add(cells);
  }
  return sheet ? sheet->text() : "";
}

}  // namespace caravan::goodput
