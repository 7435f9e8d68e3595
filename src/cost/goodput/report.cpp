#include "cost/goodput/report.h"

#include <fmt/core.h>

#include <cmath>

#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/table.h"
#include "base/text.h"

namespace caravan::goodput {
namespace {

constexpr std::string_view kNever =
    "The run would never end: it is interrupted, or reaches its time limit, before it can restart and save.";

double per_million_tokens(double amount, const RunTerms& terms) {
  return amount / static_cast<double>(terms.tokens) * 1e6;
}

Seconds waiting(const Progress& progress) { return progress.ends() ? progress.duration - progress.held : Seconds(0); }

std::string losses(const Forecast& run) {
  const Progress& progress = run.progress;
  std::vector<std::string> parts;
  for (const auto& [time, cause] : {std::pair{progress.saving, "saving"},
                                    {progress.lost_work, "repeating lost work"},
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

/// A run that never ends has figures that are infinite.
std::optional<double> if_finite(double value) { return std::isfinite(value) ? std::optional(value) : std::nullopt; }
std::optional<Seconds> if_finite(Seconds time) {
  return std::isfinite(time.value()) ? std::optional(time) : std::nullopt;
}

}  // namespace

void list_columns(Columns<Run>& columns) {
  columns.name("Run",
               "The whole run, with its failures. A figure that is infinite is None, as in a run that never `ends`.");
  const auto figure = [&](const char* key, auto get) {
    return columns.add(key, [get](const Run& run) { return if_finite(std::invoke(get, run.forecast)); }).csv();
  };
  const auto progress = [&](const char* key, auto get) {
    figure(key, [get](const Forecast& forecast) { return std::invoke(get, forecast.progress); });
  };
  const auto term = [&](const char* key, auto get) {
    return columns.add(key, [get](const Run& run) { return std::invoke(get, run.terms); });
  };
  term("tokens", &RunTerms::tokens);
  columns.add("steps", [](const Run& run) { return run.forecast.steps; });
  columns.add("ends", [](const Run& run) { return run.forecast.progress.ends(); });
  progress("duration_s", &Progress::duration);
  progress("goodput", &Progress::goodput);
  term("mtbf_s", [](const RunTerms& terms) {
    return terms.hazards.failure_rate > 0 ? if_finite(Seconds(1 / terms.hazards.failure_rate)) : std::nullopt;
  }).csv();
  progress("checkpoint_interval_s", &Progress::interval);
  figure("energy_kwh", &Forecast::energy_kwh);
  figure("node_hours", &Forecast::node_hours);
  figure("gpu_hours", &Forecast::gpu_hours);
  term("gpu_price_per_hour_usd", [](const RunTerms& terms) { return terms.tariff.usd_per_hour; }).csv();
  figure("cost_usd", &Forecast::cost_usd);
  columns
      .add("cost_per_million_tokens_usd",
           [](const Run& run) { return if_finite(per_million_tokens(run.forecast.cost_usd, run.terms)); })
      .csv();
  columns.add("work_s", [](const Run& run) { return run.forecast.work; }).csv();
  progress("saving_s", &Progress::saving);
  progress("lost_work_s", &Progress::lost_work);
  progress("restarting_s", &Progress::restarting);
  figure("stalled_s", &Forecast::stalled);
  progress("waiting_s", waiting);
  progress("failures", &Progress::failures);
  progress("preemptions", &Progress::preemptions);
  progress("restarts", [](const Progress& made) { return made.failures + made.preemptions + made.turns - 1; });
  progress("queue_turns", &Progress::turns);
  term("failures_per_1000_node_days", &RunTerms::failure_rate).csv();
  term("checkpoint_time_s", [](const RunTerms& terms) { return terms.hazards.checkpoint_time; }).csv();
  term("restart_time_s", [](const RunTerms& terms) { return terms.hazards.restart_time; }).csv();
  term("repair_time_s", &RunTerms::repair_time).csv();
  figure("stalled_without_spares_s", &Forecast::stalled_without_spares);
  figure("shortest_likely_s", &Forecast::shortest_likely).only(kInCsv);
  figure("longest_likely_s", &Forecast::longest_likely).only(kInCsv);
  columns.add("duration_range_s", [](const Run& run) {
    return std::vector{if_finite(run.forecast.shortest_likely), if_finite(run.forecast.longest_likely)};
  });
  term("checkpoint_bytes", &RunTerms::checkpoint_size).csv();
  columns.add("spares_needed", [](const Run& run) { return run.forecast.spares_needed; }).csv();
  term("assumed", &RunTerms::assumed);
}

void compose(Document& document, const Run& run) {
  const auto& [plan, terms, forecast] = run;
  const Progress& progress = forecast.progress;
  Document::Section& section = document.section(
      "run", fmt::format("The whole run: {} tokens in {} (predicted)", short_count(static_cast<double>(terms.tokens)),
                         counted(forecast.steps, "step")));
  if (progress.ends()) {
    Facts facts = details(forecast, terms);
    facts.insert(facts.begin(), {{"Duration", fmt::format("{}, {}", to_string(progress.duration), likely(forecast))},
                                 {"Goodput", percent(progress.goodput)}});
    facts.emplace_back("Use",
                       fmt::format("{} node-hours, {} kWh", amount(forecast.node_hours), amount(forecast.energy_kwh)));
    facts.emplace_back(
        "Cost", fmt::format("{} at {} a GPU-hour; {} a million tokens", dollars(forecast.cost_usd),
                            dollars(terms.tariff.usd_per_hour), dollars(per_million_tokens(forecast.cost_usd, terms))));
    section.note("Goodput is the share of the duration that goes into steps that are kept.").facts(facts);
    if (document.is_page()) section.draw(interval_chart(plan, plan.job, terms, progress));
  } else {
    section.say(std::string(kNever));
  }
  if (!terms.assumed.empty()) section.say("Assumed for the run:").list(terms.assumed, "- ");
}

}  // namespace caravan::goodput
