#include <algorithm>
#include <cmath>
#include <set>

#include "base/names.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/sheet.h"
#include "cost/rent/rent_report.h"

namespace caravan::rent {
namespace {

using html::Html;
using html::Point;

constexpr std::array<std::string_view, 3> kMarketColours{"blue", "green", "pink"};

Point point_of(const Option& option) {
  return {std::log10(option.usage.duration.value() / 3600), std::log10(option.cost_usd)};
}

/// For values given as their logarithms.
html::Axis log_axis(std::string title, double low, double high, std::string_view prefix) {
  html::Axis axis{std::move(title), low - 0.2, high + 0.2};
  const double decades = axis.to - axis.from;
  for (auto power = static_cast<int>(std::floor(axis.from)); power <= axis.to; ++power) {
    for (const int digit : {1, 2, 5}) {
      const double at = power + std::log10(digit);
      if (at < axis.from || at > axis.to || (digit > 1 && decades > 2.5)) continue;
      const double value = std::pow(10, at);
      axis.ticks.push_back(
          {at,
           fmt::format("{}{}", prefix, value < 1 ? fmt::format("{:g}", value) : html::round_count(std::round(value)))});
    }
  }
  return axis;
}

/// The cheapest of each machine in each market.
std::vector<const Option*> dots_of(const std::vector<Option>& options) {
  constexpr std::size_t kMost = 400;
  std::vector<const Option*> dots;
  std::set<std::pair<const offers::Machine*, offers::Market>> seen;
  for (const Option& option : options) {
    if (dots.size() < kMost && seen.emplace(option.offer->machine.get(), option.offer->market).second)
      dots.push_back(&option);
  }
  return dots;
}

Html cost_chart(const RentRanking& ranking, const Option& choice) {
  std::vector<const Option*> dots = dots_of(ranking.options);
  const std::size_t plain = dots.size();
  std::vector<Point> frontier;
  for (const Option& point : ranking.frontier) {
    dots.push_back(&point);
    frontier.push_back(point_of(point));
  }
  Point low = point_of(choice);
  Point high = low;
  for (const Option* dot : dots) {
    const Point at = point_of(*dot);
    low = {std::min(low.x, at.x), std::min(low.y, at.y)};
    high = {std::max(high.x, at.x), std::max(high.y, at.y)};
  }
  html::Chart chart(log_axis("Hours", low.x, high.x, ""), log_axis("Cost", low.y, high.y, "$"), 320);
  const auto mark = [&](const Option& option, double radius_px, std::string_view colour) {
    chart.dot(
        point_of(option), radius_px, colour,
        fmt::format("{} in {}: {}", dollars(option.cost_usd), to_string(option.usage.duration), describe(option)));
  };
  for (std::size_t i = 1; i < frontier.size(); ++i) chart.line(frontier[i - 1], frontier[i], "slate");
  std::set<offers::Market> markets;
  for (std::size_t i = 0; i < dots.size(); ++i) {
    markets.insert(dots[i]->offer->market);
    mark(*dots[i], i < plain ? 3.5 : 5, kMarketColours.at(static_cast<std::size_t>(dots[i]->offer->market)));
  }
  mark(choice, 6.5, "orange");

  std::vector<html::Series> key{{"The choice", "orange"}, {"Frontier", "slate"}};
  for (const offers::Market market : markets)
    key.push_back({name_of(market), kMarketColours.at(static_cast<std::size_t>(market))});
  return html::section("chart", "Cost against time",
                       "Predicted, on logarithmic axes. Small dots are each kind of node at its lowest cost.",
                       html::legend(key) + chart.render("The cost of finishing against the time that it takes"));
}

Html table_section(const RentTable& part) {
  std::vector<html::Column> columns;
  for (const std::string& heading : part.headings) {
    html::Column column{heading};
    for (const std::vector<std::string>& row : part.rows) column.cells.emplace_back(row[columns.size()]);
    columns.push_back(std::move(column));
  }
  return html::section(part.id, part.title, "",
                       html::table(columns) + (part.notes.empty() ? Html() : html::bullets(part.notes)));
}

html::Figure figure(std::string label, const Option& option) {
  return {std::move(label), fmt::format("{} in {}", dollars(option.cost_usd), to_string(option.usage.duration)),
          describe(option)};
}

}  // namespace

std::string rent_html(const RentAnswer& answer, const std::string& sources) {
  const RentRanking& ranking = answer.first().ranking;
  Html body =
      answer.choice == nullptr
          ? html::section("verdict", "No offer is feasible", "", {})
          : html::figures({figure("Cheapest", ranking.options.front()), figure("Fastest", ranking.frontier.back())}) +
                cost_chart(ranking, *answer.choice);
  for (const RentTable& part : rent_tables(answer)) body += table_section(part);
  std::vector<std::string> lines;
  for (const std::string_view line : split(sources, '\n')) {
    if (!line.empty()) lines.emplace_back(line);
  }
  body += html::section("sources", "Prices", "", html::bullets(lines));
  return html::document("rent", answer.first().label, rent_heading(answer), body);
}

}  // namespace caravan::rent
