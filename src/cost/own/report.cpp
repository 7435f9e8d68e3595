#include "cost/own/report.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/report/chart.h"
#include "base/report/csv.h"
#include "base/report/page.h"

namespace caravan::own {
namespace {

using html::Html;
using Words = std::vector<std::string>;

std::string share(double part) { return percent(std::abs(part) < 1e-9 ? 0 : part); }
std::string whole_hours(double hours) { return short_count(std::round(hours)); }

}  // namespace

static void list_columns(Columns<Ledger>& columns) {
  columns.add("total_usd", &Ledger::total).format(dollars).csv();
  for (const Item item : all_values<Item>())
    columns.add(fmt::format("{}_usd", name_of(item)), [item](const Ledger& ledger) { return ledger[item]; }).csv();
  columns.add("depreciation_usd", &Ledger::depreciation).csv();
  columns.add("cost_of_capital_usd", &Ledger::capital).csv();
  columns.add("purchases_usd", &Ledger::purchases).format(dollars).csv();
  columns.add("fleet_gpu_hours", &Ledger::fleet_hours).csv();
  columns.add("used_gpu_hours", &Ledger::used_hours).format(whole_hours).csv();
  columns.add("rented_gpu_hours", &Ledger::rented_hours).format(whole_hours).csv();
  columns.add("energy_kwh", &Ledger::energy_kwh).csv();
}

static void list_columns(Columns<Sensitivity>& columns) {
  columns.name("Swing");
  const auto signed_percent = [](double change) { return fmt::format("{:+.1f}%", 100 * change); };
  columns.add("input", "Input", &Sensitivity::input);
  columns.add("cost_change", &Sensitivity::cost_change);
  columns.add("", "Cost if lower", [](const Sensitivity& entry) { return entry.cost_change[0]; })
      .format(signed_percent);
  columns.add("", "if higher", [](const Sensitivity& entry) { return entry.cost_change[1]; }).format(signed_percent);
  columns.add("saving", &Sensitivity::saving);
  columns.add("", "Saving if lower", [](const Sensitivity& entry) { return entry.saving[0]; }).format(share);
  columns.add("", "if higher", [](const Sensitivity& entry) { return entry.saving[1]; }).format(share);
}

static void list_columns(Columns<Comparison>& columns) {
  columns.name("Sensitivity");
  columns.add("option", [](const Comparison& all) { return all.outcomes[all.best_quote].supply.name; });
  columns.add("swing", [](const Comparison& /*all*/) { return kSwing; });
  columns.add("inputs", &Comparison::sensitivities);
}

static void list_columns(Columns<AccountedUse>& columns) {
  using Use = AccountedUse;
  columns.name("Accounts");
  columns.add("jobs", &Use::jobs);
  columns.add("completed_jobs", &Use::completed_jobs);
  columns.add("steps", &Use::steps);
  columns.add("other_jobs", &Use::other_jobs);
  columns.add("unreadable_rows", &Use::unreadable_rows);
  columns.add("repeated_rows", &Use::repeated_rows);
  columns.add("span_s", &Use::span);
  columns.add("completed_gpu_hours", &Use::completed_hours);
  columns.add("failed_gpu_hours", &Use::failed_hours);
  columns.add("stopped_gpu_hours", &Use::stopped_hours);
  columns.add("running_gpu_hours", &Use::running_hours);
  columns.add("utilisation", &Use::utilisation);
  columns.add("failed_share", &Use::failed_share);
}

namespace {

struct YearRow {
  const Supply& supply;
  const Year& year;
  /// From 1.
  int number = 0;
};

void list_columns(Columns<YearRow>& columns) {
  columns.name("Year", "One option's fleet and costs in one year.");
  const auto utilisation = [](const YearRow& row) {
    return row.year.nodes > 0 ? std::optional(row.year.ledger.used_hours / row.year.ledger.fleet_hours) : std::nullopt;
  };
  columns.add("name", [](const YearRow& row) { return row.supply.name; }).only(kInCsv);
  columns.add("kind", [](const YearRow& row) { return row.supply.kind; }).only(kInCsv);
  columns.add("year", "Year", &YearRow::number).csv();
  columns.add("nodes", "Nodes", [](const YearRow& row) { return row.year.nodes; }).csv();
  columns.add("gpus", [](const YearRow& row) { return std::int64_t{row.year.nodes} * row.supply.gpus_per_node; }).csv();
  columns.add("peak_demand_gpus", [](const YearRow& row) { return row.year.peak_gpus; });
  columns.add("book_value_usd", "Book value", [](const YearRow& row) { return row.year.book_value; })
      .format(dollars)
      .csv();
  columns.add("", "Utilisation", utilisation).percent();
  columns.include([](const YearRow& row) -> const Ledger& { return row.year.ledger; });
  columns.edit("total_usd").heading("Cost");
  columns.edit("purchases_usd").heading("Purchases");
  columns.edit("used_gpu_hours").heading("Owned GPU-hours");
  columns.edit("rented_gpu_hours").heading("Rented GPU-hours");
}

struct WorkloadRow : WorkCost {
  const SiteWorkload& work;
  double run_hours = 0;
};

void list_columns(Columns<WorkloadRow>& columns) {
  using Row = WorkloadRow;
  columns.name("WorkloadCost");
  columns.add("name", "Workload", [](const Row& row) { return row.work.name; });
  columns.add("kind", [](const Row& row) { return row.work.kind; });
  columns.add("speed_is_predicted", "<Speed", [](const Row& row) { return row.work.predicted; })
      .shown([](const Row& row) { return row.work.predicted ? "predicted" : "stated"; });
  columns.add("run_gpu_hours", &Row::run_hours);
  columns.add("total_gpu_hours", "GPU-hours", &Row::hours).format(short_count);
  columns.add("total_usd", "Cost", &Row::cost).format(dollars);
  columns.add("per_successful_run_usd", "Successful run", &Row::per_run).format(dollars);
  columns.add("per_million_tokens_usd", "Million tokens", &Row::per_million_tokens).format(dollars);
}

struct OptionRow {
  const Ownership& answer;
  const Outcome& outcome;

  std::vector<YearRow> years() const {
    std::vector<YearRow> rows;
    rows.reserve(outcome.years.size());
    for (const Year& year : outcome.years) rows.push_back({outcome.supply, year, static_cast<int>(rows.size()) + 1});
    return rows;
  }

  std::vector<WorkloadRow> workloads() const {
    std::vector<WorkloadRow> rows;
    rows.reserve(outcome.workloads.size());
    for (std::size_t i = 0; i < outcome.workloads.size(); ++i)
      rows.push_back({outcome.workloads[i], answer.site.workloads[i], outcome.supply.run_hours[i]});
    return rows;
  }

  /// What a job of the accounts costs for each one that completes, with the hours of those that did not.
  std::optional<double> per_completed_job() const {
    const std::optional<AccountedUse>& usage = answer.usage;
    if (!usage || usage->completed_jobs == 0) return std::nullopt;
    return outcome.per_used_hour() * usage->ended_hours() / outcome.supply.speed /
           static_cast<double>(usage->completed_jobs);
  }
};

std::string nodes_cell(const Outcome& outcome) {
  if (outcome.fleet.empty()) return "";
  const int first = outcome.years.front().nodes;
  const int last = outcome.years.back().nodes;
  return with_commas(first) + (first == last ? "" : " to " + with_commas(last));
}

std::string break_even_cell(const OptionRow& row) {
  if (row.outcome.sum.capacity_on_demand == 0) return "";
  const std::optional<double> even = row.outcome.break_even();
  return even ? share(*even) : "never";
}

void list_columns(Columns<OptionRow>& columns) {
  columns.name("OwnOption", "A quote or a rental, over all the years.");
  const auto add = [&](const char* key, const char* heading, auto get) {
    return columns.add(key, heading, [get](const OptionRow& row) { return std::invoke(get, row.outcome); });
  };
  add("name", "Option", [](const Outcome& outcome) { return outcome.supply.name; });
  add("kind", "Kind", [](const Outcome& outcome) { return outcome.supply.kind; });
  add("", ">Nodes", nodes_cell);
  add("", "Total", [](const Outcome& outcome) { return outcome.sum.total(); }).format(dollars);
  add("per_used_gpu_hour_usd", "Used GPU-hour", &Outcome::per_used_hour).format(dollars);
  columns.add("per_completed_job_usd", &OptionRow::per_completed_job);
  add("utilisation", "Utilisation", &Outcome::utilisation).format(share);
  add("break_even_utilisation", "Break-even", &Outcome::break_even).shown(break_even_cell);
  add("saving", "Saving", &Outcome::saving).format(share);
  columns.add("", "Completed job", &OptionRow::per_completed_job).format(dollars);
  add("idle_usd", "", &Outcome::idle_cost);
  add("present_value_usd", "", &Outcome::present_value);
  columns.include([](const OptionRow& row) -> const Ledger& { return row.outcome.sum; }, kInJson);
  columns.add("years", &OptionRow::years);
  columns.add("workloads", &OptionRow::workloads);
}

std::vector<OptionRow> options_of(const Ownership& answer) {
  std::vector<OptionRow> rows;
  rows.reserve(answer.comparison.outcomes.size());
  for (const Outcome& outcome : answer.comparison.outcomes) rows.push_back({answer, outcome});
  return rows;
}

const Outcome& best_quote(const Ownership& answer) { return answer.comparison.outcomes[answer.comparison.best_quote]; }

Table costs_table(const Outcome& quote) {
  const Ledger& sum = quote.sum;
  Table table({"<Cost", "Total", "A year", "Share"});
  const auto add = [&](std::string name, double amount) {
    std::ranges::replace(name, '_', ' ');
    if (amount < 0.005) return;
    table.add({name, dollars(amount), dollars(amount / static_cast<double>(quote.years.size())),
               percent(amount / sum.total())});
  };
  for (const Item item : all_values<Item>()) add(std::string(name_of(item)), sum[item]);
  add("total", sum.total());
  add("of which depreciation", sum.depreciation);
  add("of which cost of capital", sum.capital);
  add("of which for idle hours", quote.idle_cost());
  return table;
}

Words verdict(const Ownership& answer) {
  const Outcome& best = best_quote(answer);
  Words lines{fmt::format("Cheapest: {}.", answer.comparison.outcomes.front().supply.name)};
  if (!best.saving()) {
    lines.emplace_back("Add a [[rental]] without a term to see when owning beats renting.");
  } else if (const std::optional<double> even = best.break_even()) {
    lines.push_back(fmt::format("Owning {} beats renting on demand above {} utilisation; it would have {}.",
                                quote(best.supply.name), share(*even), share(best.utilisation().value_or(0))));
  } else {
    lines.push_back(fmt::format("Renting on demand beats owning {} at any utilisation.", quote(best.supply.name)));
  }
  return lines;
}

Words notes(const Ownership& answer) {
  Words lines{"All costs are predicted from the file. Break-even and saving are against renting on demand."};
  if (const auto& usage = answer.usage) {
    lines.push_back(fmt::format("Measured from {} over {}: utilisation {}, of which {} went to failed jobs.",
                                counted(usage->jobs, "GPU job"), to_string(usage->span), percent(usage->utilisation),
                                percent(usage->failed_share())));
    lines.push_back(fmt::format("Cancelled, preempted and timed-out jobs held {} GPU-hours, taken as useful.",
                                short_count(usage->stopped_hours)));
    lines.push_back(fmt::format("Left out: {}, {} without GPU time, {}, {}.", counted(usage->steps, "job step"),
                                counted(usage->other_jobs, "job"), counted(usage->repeated_rows, "repeated row"),
                                counted(usage->unreadable_rows, "unreadable row")));
  }
  if (!answer.site.defaults.empty()) lines.push_back("Taken from the template: " + join(answer.site.defaults) + '.');
  return lines;
}

Html utilisation_chart(const Outcome& quote) {
  const Ledger& sum = quote.sum;
  const auto at = [&](double utilisation) {
    return html::Point{utilisation, (sum.standing / utilisation + sum.running_at_capacity) / sum.fleet_hours};
  };
  const double rent = sum.capacity_on_demand / sum.fleet_hours;
  const double now = std::max(0.001, quote.utilisation().value_or(1));
  const double top = std::max({at(0.3).y, 1.2 * rent, 1.2 * at(now).y});
  html::Chart chart(html::number_axis("Utilisation", 1, [](double part) { return percent(part, 0); }),
                    html::number_axis("$ a used GPU-hour", top), 230);
  std::vector<html::Point> curve;
  for (int step = 1; step <= 200; ++step) {
    if (const html::Point point = at(step / 200.0); point.y <= top) curve.push_back(point);
  }
  chart.curve(curve, "blue");
  std::vector<html::Series> key{{"Owned", "blue"}, {"Expected use", "green"}};
  if (rent > 0) {
    chart.line({0, rent}, {1, rent}, "orange");
    key.push_back({"On demand", "orange"});
  }
  if (const auto even = quote.break_even()) {
    chart.dot({*even, rent}, 5, "ink");
    chart.text({*even, rent}, "break-even " + percent(*even, 0), html::Anchor::End, {-8, 14});
  }
  chart.dot(at(now), 6, "green", dollars(at(now).y));
  return html::legend(key) + chart.render("The cost of a used GPU-hour against utilisation");
}

Html fleet_chart(const Outcome& quote) {
  html::Axis years{.title = "Year", .to = static_cast<double>(quote.years.size()), .grid = false};
  double most = 0;
  for (const Year& year : quote.years) {
    years.ticks.push_back({static_cast<double>(years.ticks.size()) + 0.5, std::to_string(years.ticks.size() + 1)});
    most = std::max(most, year.ledger.fleet_hours + year.ledger.rented_hours);
  }
  const std::vector<html::Series> key{{"Owned and used", "blue"}, {"Owned and idle", "grey"}, {"Rented", "orange"}};
  html::Chart chart(years, html::number_axis("GPU-hours", 1.05 * most, html::round_count), 230);
  for (std::size_t i = 0; i < quote.years.size(); ++i) {
    const Ledger& ledger = quote.years[i].ledger;
    const std::array edges{0.0, ledger.used_hours, ledger.fleet_hours, ledger.fleet_hours + ledger.rented_hours};
    const double middle = years.ticks[i].at;
    for (std::size_t k = 0; k < key.size(); ++k) {
      const double hours = edges.at(k + 1) - edges.at(k);
      if (hours < 1) continue;
      chart.box({{middle - 0.35, edges.at(k)}, {middle + 0.35, edges.at(k + 1)}}, key[k].colour, short_count(hours));
    }
  }
  return html::legend(key) + chart.render("Owned, idle and rented GPU-hours in each year");
}

}  // namespace

void list_columns(Columns<Ownership>& columns) {
  columns.name("Ownership", "A site's quotes and rentals, side by side.");
  const auto site = [&](const char* key, auto get) {
    columns.add(key, [get](const Ownership& answer) { return std::invoke(get, answer.site); });
  };
  site("name", &Site::name);
  site("years", &Site::years);
  site("utilisation", &Site::utilisation);
  site("failed_share", &Site::failed_share);
  columns.add("options", options_of);
  columns.add("sensitivity", &Ownership::comparison);
  columns.add("sacct", &Ownership::usage);
  site("defaults", &Site::defaults);
}

void compose(Document& document, const Ownership& answer) {
  constexpr std::size_t kInputsShown = 8;
  const OptionRow best{answer, best_quote(answer)};
  const std::string& name = best.outcome.supply.name;
  const auto of_best = [&](std::string id, std::string title) -> Document::Section& {
    return document.section(std::move(id), std::move(title))
        .note(fmt::format("Predicted for the cheapest quote: {}.", name));
  };
  document.head("ownership", answer.site.name, join(verdict(answer), " "));
  document.section().only(Document::Form::Text).say(answer.site.name);
  document
      .section("options", fmt::format("Over {}, cheapest for the same work first", counted(answer.site.years, "year")))
      .note("Predicted.")
      .table(Table::of(options_of(answer)));
  if (document.is_page()) {
    of_best("break-even", "When owning pays").half_width().draw(utilisation_chart(best.outcome));
    of_best("fleet", "Owned and rented").half_width().draw(fleet_chart(best.outcome));
  } else {
    document.section()
        .list(verdict(answer), "")
        .say(fmt::format("The tables below are for the cheapest quote, {}.", quote(name)));
  }
  of_best("costs", "Where the money goes").table(costs_table(best.outcome));
  of_best("years", "Year by year")
      .table(
          Table::of(best.years())
              .lead_with({"Year", "Nodes", "Purchases", "Owned GPU-hours", "Rented GPU-hours", "Utilisation", "Cost"}));
  of_best("workloads", "Workloads").table(Table::of(best.workloads()));
  const std::span inputs(answer.comparison.sensitivities);
  of_best("inputs", fmt::format("What matters most, with each input {} lower and higher", percent(kSwing, 0)))
      .table(Table::of(inputs.first(std::min(kInputsShown, inputs.size()))));
  document.section("notes", "Notes").untitled_in_text().list(notes(answer), "");
}

std::string to_csv(const Ownership& answer) {
  std::vector<YearRow> rows;
  for (const OptionRow& option : options_of(answer)) {
    for (const YearRow& year : option.years()) rows.push_back(year);
  }
  return csv_of(rows);
}

}  // namespace caravan::own
