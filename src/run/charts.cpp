#include "run/charts.h"

#include <fmt/core.h>
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/math.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/text.h"

namespace caravan::run {
namespace {

using Sample = Curve::Sample;
using Stretch = Curve::Stretch;

constexpr double kHeightPx = 190;

std::string step_name(const Sample& sample) { return "step " + with_commas(std::llround(sample.step)); }
std::string figure(double value) {
  return value >= 1e3 && value < 1e12 ? short_count(value) : fmt::format("{:.4g}", value);
}

/// Its units are powers of ten.
html::Axis log_axis(const std::string& title, double least, double most) {
  html::Axis axis{
      .title = title + ", log scale", .from = std::floor(std::log10(least)), .to = std::ceil(std::log10(most))};
  const auto stride = static_cast<int>(std::ceil((axis.to - axis.from) / 6));
  for (auto power = static_cast<int>(axis.from); power <= axis.to; power += stride) {
    axis.ticks.push_back(
        {1.0 * power, std::abs(power) < 4 ? fmt::format("{:g}", std::pow(10, power)) : fmt::format("1e{}", power)});
  }
  return axis;
}

html::Axis step_axis(std::int64_t last) {
  html::Axis axis = html::number_axis("Step", static_cast<double>(last), html::round_count);
  std::erase_if(axis.ticks, [](const html::Tick& tick) { return std::abs(tick.at - std::round(tick.at)) > 1e-6; });
  return axis;
}

/// A curve that is not empty, against the steps. Its scale is logarithmic if a spike would otherwise flatten the rest.
class CurveChart {
 public:
  /// The scale also reaches `level`.
  CurveChart(const History& history, const Curve& curve, const std::string& title, double level = 0)
      : curve_(curve),
        whole_(curve.whole()),
        last_step_(static_cast<double>(history.last_step)),
        least_(level > 0 ? std::min(whole_.low.value, level) : whole_.low.value),
        most_(std::max(whole_.high.value, level)),
        logarithmic_(least_ > 0 && most_ > 100 * least_),
        chart_(
            step_axis(history.last_step),
            logarithmic_ ? log_axis(title, least_, most_) : html::number_axis(title, 1.12 * most_, html::round_count),
            kHeightPx) {
    draw_curve();
    key_.push_back({thinned() ? "Mean" : "Measured", "blue"});
    figures_.emplace_back(thinned() ? fmt::format("of every {} steps", with_commas(curve.width())) : "");
    if (thinned()) name({"Lowest and highest", "sky"}, "");
  }

  void level(double value, std::string_view label) {
    chart_.line(place({0, value}), place({last_step_, value}), "ink dashed");
    name({label, "ink"}, figure(value));
  }
  /// On the axis, where it hides none of the curve.
  void mark_step(double step, std::string_view colour, std::string_view hint) {
    chart_.dot({step, logarithmic_ ? std::floor(std::log10(least_)) : 0}, 4, colour, hint);
  }
  void mark_extreme(const html::Series& series, Sample Stretch::*which) {
    const std::string words = fmt::format("{} at {}", figure((whole_.*which).value), step_name(whole_.*which));
    chart_.dot(place(whole_.*which), 4, series.colour, words);
    name(series, words);
  }
  void name(const html::Series& series, const std::string& words) {
    key_.push_back(series);
    figures_.emplace_back(words);
  }

  html::Html render(std::string_view description) const {
    return html::legend(key_, figures_) + chart_.render(description);
  }

 private:
  bool thinned() const { return curve_.width() > 1; }
  html::Point place(const Sample& sample) const {
    return {sample.step, logarithmic_ ? std::log10(sample.value) : sample.value};
  }

  void draw_curve() {
    std::vector<html::Point> means;
    std::vector<html::Point> extremes;
    for (const Stretch& stretch : curve_.stretches()) {
      means.push_back(place(stretch.mean()));
      const auto [first, second] =
          std::minmax(stretch.low, stretch.high, [](auto a, auto b) { return a.step < b.step; });
      extremes.insert(extremes.end(), {place(first), place(second)});
    }
    if (thinned()) chart_.curve(extremes, "sky thin");
    chart_.curve(means, "blue");
  }

  const Curve& curve_;
  Stretch whole_;
  double last_step_;
  double least_;
  double most_;
  bool logarithmic_;
  html::Chart chart_;
  std::vector<html::Series> key_;
  std::vector<html::Html> figures_;
};

bool is_empty(const Curve& curve) { return curve.whole().count == 0; }

constexpr std::size_t kMostRows = 64;
constexpr std::size_t kMostColumns = 128;
constexpr std::size_t kMostWithHints = 1'024;

constexpr std::array kLevelEdges{0.25, 0.75, 1.25, 2.0};
constexpr std::array<html::Series, kLevelEdges.size() + 1> kLevels{{{"Under 0.25x", "blue"},
                                                                    {"0.25x to 0.75x", "sky"},
                                                                    {"Near the mean", "grey"},
                                                                    {"1.25x to 2x", "orange"},
                                                                    {"2x or more", "red"}}};

/// The busiest of the experts that share a cell.
struct Cell {
  int layer = 0;
  std::size_t expert = 0;
  double tokens = 0;
  /// Over its layer's mean.
  double ratio = -1;

  std::string_view colour() const {
    return kLevels.at(std::ranges::upper_bound(kLevelEdges, ratio) - kLevelEdges.begin()).colour;
  }
  std::string hint() const {
    return fmt::format("layer {}, expert {}: {:.0f} tokens, {:.2f}x the mean", layer, expert, tokens, ratio);
  }
};

struct Grid {
  std::size_t layers_in_cell = 1;
  std::size_t experts_in_cell = 1;
  std::vector<std::string> labels;
  std::vector<std::vector<Cell>> rows;
  Cell busiest;
};

Grid make_grid(const ExpertLoads& loads, std::size_t experts) {
  Grid grid{ceil_div(loads.size(), kMostRows), ceil_div(experts, kMostColumns)};
  std::size_t seen = 0;
  for (const auto& [layer, tokens] : loads) {
    if (seen++ % grid.layers_in_cell == 0) {
      grid.labels.push_back(std::to_string(layer));
      grid.rows.emplace_back(ceil_div(experts, grid.experts_in_cell));
    }
    const double mean = std::reduce(tokens.begin(), tokens.end()) / static_cast<double>(tokens.size());
    for (std::size_t expert = 0; expert < tokens.size(); ++expert) {
      const Cell own{layer, expert, tokens[expert], mean > 0 ? tokens[expert] / mean : 0};
      for (Cell* const cell : {&grid.rows.back().at(expert / grid.experts_in_cell), &grid.busiest}) {
        if (own.ratio > cell->ratio) *cell = own;
      }
    }
  }
  return grid;
}

html::Html heat_map(const Grid& grid, std::size_t experts) {
  const std::size_t columns = grid.rows.front().size();
  const auto rows = static_cast<double>(grid.rows.size());
  const auto width = static_cast<double>(grid.experts_in_cell);
  const double row_px = std::round(std::clamp(260 / rows, 6.0, 30.0));
  html::Axis x{.title = "Expert", .to = static_cast<double>(columns) * width, .grid = false};
  for (std::size_t expert = 0; expert < experts; expert += ceil_div(experts, std::size_t{8}))
    x.ticks.push_back({static_cast<double>(expert) + 0.5, std::to_string(expert)});
  html::Chart chart(x, html::row_axis("Layer", grid.labels, static_cast<std::size_t>(std::ceil(13 / row_px))),
                    rows * row_px);

  std::map<std::string_view, std::vector<html::Box>> plain;
  for (std::size_t i = 0; i < grid.rows.size(); ++i) {
    for (std::size_t j = 0; j < columns; ++j) {
      const Cell& cell = grid.rows[i][j];
      const html::Point corner{static_cast<double>(j) * width, static_cast<double>(i)};
      const html::Box box{corner, {corner.x + width, corner.y + 1}};
      if (grid.rows.size() * columns > kMostWithHints) {
        plain[cell.colour()].push_back(box);
      } else {
        chart.box(box, cell.colour(), cell.hint());
      }
    }
  }
  for (const auto& [colour, list] : plain) chart.boxes(list, colour);
  return chart.render("Each expert's load against its layer's mean");
}

}  // namespace

html::Html loss_section(const History& history) {
  if (is_empty(history.loss)) return {};
  CurveChart chart(history, history.loss, "Loss");
  chart.mark_extreme({"Best", "green"}, &Stretch::low);
  return html::section("loss", "Loss", "Mean cross-entropy over the global batch.", chart.render("Loss by step"));
}

html::Html validation_section(const History& history) {
  if (is_empty(history.validation_loss)) return {};
  CurveChart chart(history, history.validation_loss, "Loss");
  chart.mark_extreme({"Best", "green"}, &Stretch::low);
  return html::section("validation", "Validation loss", "Mean cross-entropy over the validation data.",
                       chart.render("Validation loss by step"));
}

html::Html gradient_section(const History& history) {
  if (is_empty(history.gradient_norm)) return {};
  CurveChart chart(history, history.gradient_norm, "Norm");
  chart.mark_extreme({"Largest", "orange"}, &Stretch::high);
  return html::section("gradient", "Gradient norm", "Over all weights, before clipping.",
                       chart.render("Gradient norm by step"));
}

html::Html throughput_section(const History& history, double predicted_tokens_per_s) {
  if (is_empty(history.tokens_per_s)) return {};
  CurveChart chart(history, history.tokens_per_s, "Tokens/s", predicted_tokens_per_s);
  chart.level(predicted_tokens_per_s, "Predicted");
  chart.mark_extreme({"Slowest", "orange"}, &Stretch::low);
  return html::section("throughput", "Throughput", "Of all ranks together. The first step also warms up.",
                       chart.render("Tokens per second by step"));
}

html::Html imbalance_section(const History& history) {
  if (is_empty(history.imbalance)) return {};
  CurveChart chart(history, history.imbalance, "Imbalance", 1);
  chart.level(1, "Even");
  for (const Stretch& moves : history.experts_moved.stretches()) {
    chart.mark_step(moves.mean().step, "orange",
                    fmt::format("{} moved {} {}", counted(std::llround(moves.sum.value), "expert"),
                                moves.count > 1 ? "around" : "after", step_name(moves.mean())));
  }
  const Stretch all = history.experts_moved.whole();
  if (all.count > 0) {
    chart.name({"Migration", "orange"}, fmt::format("{} in {}", counted(std::llround(all.sum.value), "expert"),
                                                    counted(std::llround(all.count), "step")));
  }
  return html::section("imbalance", "Imbalance",
                       fmt::format("The busiest rank's tokens over the mean, averaged over the layers.{}",
                                   all.count > 0 ? "" : " No expert moved."),
                       chart.render("Imbalance between the expert-parallel ranks by step"));
}

html::Html loads_section(const ExpertLoads& loads) {
  std::size_t experts = 0;
  for (const auto& [layer, tokens] : loads) experts = std::max(experts, tokens.size());
  if (experts == 0) return {};
  const Grid grid = make_grid(loads, experts);
  std::string note = fmt::format("Tokens a step over the last steps, against each layer's mean. The busiest is {}.",
                                 grid.busiest.hint());
  if (const std::size_t shared = grid.layers_in_cell * grid.experts_in_cell; shared > 1)
    note += fmt::format(" A cell shows the busiest of {} experts.", shared);
  return html::section("loads", "Expert loads", note,
                       html::legend({kLevels.begin(), kLevels.end()}) + heat_map(grid, experts));
}

}  // namespace caravan::run
