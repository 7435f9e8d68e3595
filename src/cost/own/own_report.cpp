#include "cost/own/own_report.h"

#include <algorithm>
#include <cmath>

#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/sheet.h"
#include "base/report/table.h"

namespace caravan::own {
namespace {

using html::Html;
using Words = std::vector<std::string>;

/// A table that the text and the page both show.
struct Part {
  std::string id;
  std::string title;
  Words headings;
  std::vector<Words> rows;
};

std::string money(std::optional<double> amount) { return amount ? dollars(*amount) : ""; }
std::string share(std::optional<double> part) { return part ? percent(std::abs(*part) < 1e-9 ? 0 : *part) : ""; }
const Outcome& best_quote(const Ownership& answer) { return answer.comparison.outcomes[answer.comparison.best_quote]; }

std::string break_even(const Outcome& outcome) {
  if (outcome.sum.capacity_on_demand == 0) return "";
  return outcome.break_even() ? share(outcome.break_even()) : "never";
}

Part options_part(const Ownership& answer) {
  Part part{"options",
            fmt::format("Over {}, cheapest for the same work first", counted(answer.site.years, "year")),
            {"<Option", "<Kind", "Nodes", "Total", "Used GPU-hour", "Utilisation", "Break-even", "Saving"}};
  if (answer.usage) part.headings.emplace_back("Completed job");
  for (const Outcome& outcome : answer.comparison.outcomes) {
    const int first = outcome.years.front().nodes;
    const int last = outcome.years.back().nodes;
    const std::string nodes = with_commas(first) + (first == last ? "" : " to " + with_commas(last));
    part.rows.push_back({outcome.supply.name, std::string(name_of(outcome.supply.tenure)),
                         outcome.fleet.empty() ? "" : nodes, dollars(outcome.sum.total()),
                         dollars(outcome.per_used_hour()), share(outcome.utilisation()), break_even(outcome),
                         share(outcome.saving())});
    if (answer.usage) part.rows.back().push_back(money(answer.per_completed_job(outcome)));
  }
  return part;
}

Part items_part(const Outcome& quote) {
  const Ledger& sum = quote.sum;
  Part part{"costs", "Where the money goes", {"<Cost", "Total", "A year", "Share"}};
  const auto add = [&](std::string name, double amount) {
    std::ranges::replace(name, '_', ' ');
    if (amount < 0.005) return;
    part.rows.push_back({name, dollars(amount), dollars(amount / static_cast<double>(quote.years.size())),
                         percent(amount / sum.total())});
  };
  for (const Item item : all_values<Item>()) add(std::string(name_of(item)), sum[item]);
  add("total", sum.total());
  add("of which depreciation", sum.depreciation);
  add("of which cost of capital", sum.capital);
  add("of which for idle hours", quote.idle_cost());
  return part;
}

Part years_part(const Outcome& quote) {
  Part part{"years",
            "Year by year",
            {"Year", "Nodes", "Purchases", "Owned GPU-hours", "Rented GPU-hours", "Utilisation", "Cost", "Book value"}};
  for (const Year& year : quote.years) {
    const Ledger& ledger = year.ledger;
    part.rows.push_back({std::to_string(part.rows.size() + 1), with_commas(year.nodes), dollars(ledger.purchases),
                         short_count(std::round(ledger.used_hours)), short_count(std::round(ledger.rented_hours)),
                         year.nodes > 0 ? percent(ledger.used_hours / ledger.fleet_hours) : "", dollars(ledger.total()),
                         dollars(year.book_value)});
  }
  return part;
}

Part workloads_part(const Ownership& answer) {
  Part part{"workloads", "Workloads", {"<Workload", "<Speed", "GPU-hours", "Cost", "Successful run", "Million tokens"}};
  for (const WorkCost& cost : best_quote(answer).workloads) {
    const SiteWorkload& work = answer.site.workloads[part.rows.size()];
    part.rows.push_back({work.name, work.predicted ? "predicted" : "stated", short_count(cost.hours),
                         dollars(cost.cost), money(cost.per_run), money(cost.per_million_tokens)});
  }
  return part;
}

Part inputs_part(const Ownership& answer) {
  constexpr std::size_t kShown = 8;
  Part part{"inputs",
            fmt::format("What matters most, with each input {} lower and higher", percent(kSwing, 0)),
            {"<Input", "Cost if lower", "if higher"}};
  const bool rents = best_quote(answer).saving().has_value();
  if (rents) part.headings.insert(part.headings.end(), {"Saving if lower", "if higher"});
  for (const auto& [input, change, saving] : answer.comparison.sensitivities) {
    if (part.rows.size() == kShown) break;
    part.rows.push_back({input, fmt::format("{:+.1f}%", 100 * change[0]), fmt::format("{:+.1f}%", 100 * change[1])});
    if (rents) part.rows.back().insert(part.rows.back().end(), {share(saving[0]), share(saving[1])});
  }
  return part;
}

std::vector<Part> quote_parts(const Ownership& answer) {
  const Outcome& quote = best_quote(answer);
  std::vector<Part> parts{items_part(quote), years_part(quote), workloads_part(answer), inputs_part(answer)};
  std::erase_if(parts, [](const Part& part) { return part.rows.empty(); });
  return parts;
}

Words verdict(const Ownership& answer) {
  const Outcome& best = best_quote(answer);
  Words lines{fmt::format("Cheapest: {}.", answer.comparison.outcomes.front().supply.name)};
  if (!best.saving()) {
    lines.emplace_back("Add a [[rental]] without a term to see when owning beats renting.");
  } else if (best.break_even()) {
    lines.push_back(fmt::format("Owning {} beats renting on demand above {} utilisation; it would have {}.",
                                quote(best.supply.name), break_even(best), share(best.utilisation())));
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

std::string as_text(const Part& part) {
  Table table(part.headings);
  for (const Words& row : part.rows) table.add(row);
  return '\n' + part.title + '\n' + table.render();
}

Html as_section(const Part& part, std::string_view note) {
  std::vector<html::Column> columns;
  for (const std::string& heading : part.headings) {
    html::Column column{heading};
    for (const Words& row : part.rows) column.cells.emplace_back(row.at(columns.size()));
    columns.push_back(std::move(column));
  }
  return html::section(part.id, part.title, note, html::table(columns));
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

std::string ownership_text(const Ownership& answer) {
  std::string text = answer.site.name + '\n' + as_text(options_part(answer)) + '\n' + join(verdict(answer), "\n");
  text += fmt::format("\nThe tables below are for the cheapest quote, {}.\n", quote(best_quote(answer).supply.name));
  for (const Part& part : quote_parts(answer)) text += as_text(part);
  return text + '\n' + join(notes(answer), "\n") + '\n';
}

std::string ownership_html(const Ownership& answer) {
  const Outcome& quote = best_quote(answer);
  const std::string subject = fmt::format("Predicted for the cheapest quote: {}.", quote.supply.name);
  Html body = as_section(options_part(answer), "Predicted.");
  body += html::columns(html::section("break-even", "When owning pays", subject, utilisation_chart(quote)) +
                        html::section("fleet", "Owned and rented", subject, fleet_chart(quote)));
  for (const Part& part : quote_parts(answer)) body += as_section(part, subject);
  body += html::section("notes", "Notes", "", html::bullets(notes(answer)));
  return html::document("ownership", answer.site.name, join(verdict(answer), " "), body);
}

}  // namespace caravan::own
