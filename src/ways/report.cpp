#include "serving/report.h"

#include <algorithm>
#include <cmath>

#include "base/report/chart.h"
#include "base/report/csv.h"
#include "ways/ways.h"

namespace caravan::ways {

static void list_columns(Columns<Stretch>& columns) {
  columns.name("CheapestWay", "One way is the cheapest from so many requests on, until the next.");
  columns.add("way", "Way", &Stretch::kind);
  columns.add("from_requests", "From so many requests", &Stretch::from_requests).format(short_count);
}

namespace {

constexpr std::string_view kCaveat =
    "This compares costs alone. The ways do not give the same quality, and that is yours to measure; --only keeps "
    "those "
    "that pass.";

struct Row {
  const Ways& ways;
  const Way& way;

  /// The requests from which it costs less than the way that needs the least training.
  std::optional<double> repaid_after() const {
    const Way& first = *std::ranges::find(ways.possible, ways.cheapest.front().kind, &Way::kind);
    const double saved = first.request_usd - way.request_usd;
    return saved > 0 ? std::optional((way.training_usd - first.training_usd) / saved) : std::nullopt;
  }
};

void list_columns(Columns<Row>& columns) {
  columns.name("Way", "One way to a model for the task.");
  const auto add = [&](const char* key, const char* heading, auto get) {
    return columns.add(key, heading, [get](const Row& row) { return std::invoke(get, row.way); }).csv();
  };
  add("way", "Way", &Way::kind);
  add("model", "Serves", &Way::model);
  add("trained_tokens", "Trained on", &Way::trained_tokens).format(short_count);
  add("training_gpus", "GPUs", &Way::training_gpus);
  add("training_time_s", "Time", &Way::training_time);
  add("training_cost_usd", "Training", &Way::training_usd).format(dollars);
  add("prompt_tokens", "Prompt", &Way::prompt_tokens);
  add("replica", "Replica", [](const Way& way) { return serving::shape_of(way.deployment.replica); });
  add("time_per_token_s", "", [](const Way& way) { return way.deployment.service.per_token; });
  add("cost_per_request_usd", "", &Way::request_usd);
  columns.add("", "1M requests", [](const Row& row) { return 1e6 * row.way.request_usd; }).format(dollars);
  columns
      .add("cost_usd", "In all", [](const Row& row) { return row.way.usd_for(static_cast<double>(row.ways.requests)); })
      .format(dollars)
      .csv();
  columns.add("repaid_after_requests", "Repaid after", &Row::repaid_after).format(short_count).csv();
}

struct Refused {
  const Way& way;
};

void list_columns(Columns<Refused>& columns) {
  columns.name("RejectedWay");
  columns.add("way", [](const Refused& one) { return one.way.kind; });
  columns.add("reason", [](const Refused& one) { return one.way.obstacle; });
}

std::vector<Row> rows_of(const Ways& ways) {
  std::vector<Row> rows;
  rows.reserve(ways.possible.size());
  for (const Way& way : ways.possible) rows.push_back({ways, way});
  return rows;
}

/// Both axes are logarithmic.
html::Html chart(const Ways& ways) {
  constexpr std::array kStyles{"blue", "green", "orange", "pink", "sky"};
  constexpr int kPoints = 64;
  const auto log_usd = [](const Way& way, double at) {
    return std::log10(std::max(0.01, way.usd_for(std::pow(10, at))));
  };
  const double here = std::log10(std::max(1.0, static_cast<double>(ways.requests)));
  html::Axis x{"Requests", std::min(3.0, std::floor(here)), std::max(11.0, std::ceil(here))};
  html::Axis y{"Cost", INFINITY, -INFINITY};
  for (const Way& way : ways.possible) {
    y.from = std::min(y.from, std::floor(log_usd(way, x.from)));
    y.to = std::max(y.to, std::floor(log_usd(way, x.to)) + 1);
  }
  for (double at = x.from; at <= x.to; ++at) x.ticks.push_back({at, html::round_count(std::pow(10, at))});
  for (double at = y.from; at <= y.to; ++at) y.ticks.push_back({at, dollars(std::pow(10, at))});
  html::Chart drawing(x, y, 320);
  for (const Way& way : ways.possible) {
    std::vector<html::Point> points;
    for (int i = 0; i <= kPoints; ++i) {
      const double at = x.from + (x.to - x.from) * i / kPoints;
      points.push_back({at, log_usd(way, at)});
    }
    const char* const style = kStyles.at(static_cast<std::size_t>(way.kind));
    drawing.curve(points, style);
    drawing.dot({here, log_usd(way, here)}, 4.5, style, name_of(way.kind));
    drawing.text(points.front(), name_of(way.kind), html::Anchor::Start, {6, -7});
  }
  return drawing.render("The cost of each way against the number of requests");
}

}  // namespace

void list_columns(Columns<Ways>& columns) {
  columns.name("Ways", "The ways to a model for one task, cheapest first for `requests`.");
  columns.add("accelerator", &Ways::accelerator);
  columns.add("requests", &Ways::requests);
  columns.add("options", rows_of);
  columns.add("cheapest", &Ways::cheapest);
  columns.add("rejected", [](const Ways& ways) {
    std::vector<Refused> all;
    all.reserve(ways.rejected.size());
    for (const Way& way : ways.rejected) all.push_back({way});
    return all;
  });
  columns.add("assumed", &Ways::assumed);
  columns.add("caveat", [](const Ways& /*ways*/) { return kCaveat; });
}

void compose(Document& document, const Ways& ways) {
  const std::string volume = short_count(static_cast<double>(ways.requests));
  document.head("ways", "Ways to a result on " + ways.accelerator, "All figures are predicted, not measured.");
  std::vector<std::string> rejected;
  rejected.reserve(ways.rejected.size());
  for (const Way& way : ways.rejected) rejected.push_back(fmt::format("Not {}: {}.", name_of(way.kind), way.obstacle));
  if (ways.possible.empty()) {
    document.section("options", "No way is possible.").list(rejected);
    return;
  }
  document
      .section("options", fmt::format("For {} requests on {}, cheapest first (predicted)", volume, ways.accelerator))
      .table(Table::of(rows_of(ways)).choose(0))
      .list(rejected);
  Document::Section& volumes =
      document.section("volume", "The cheapest, as requests grow").table(Table::of(ways.cheapest));
  if (document.is_page()) volumes.draw(chart(ways));
  document.section("assumptions", "Assumed").untitled_in_text().say(std::string(kCaveat)).list(ways.assumed, "- ");
}

std::string to_csv(const Ways& ways) { return csv_of(rows_of(ways)); }

}  // namespace caravan::ways
