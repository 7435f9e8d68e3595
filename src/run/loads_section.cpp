#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/math.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "run/run_sections.h"

namespace caravan::run {
namespace {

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
