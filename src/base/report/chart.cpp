#include "base/report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace caravan::html {
namespace {

/// A path takes no percentages, so it is drawn on a grid that is stretched to the chart's width.
constexpr int kColumns = 9999;

std::string pixels(double value) { return fmt::format("{:g}", std::round(value * 10) / 10); }
std::string percentage(double share) { return fmt::format("{:.2f}%", 100 * share); }
Html hint_of(std::string_view hint) { return hint.empty() ? Html() : tag("title", hint); }

/// The smallest of 1, 2 and 5 times a power of ten that is at least `least`.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

}  // namespace

std::string round_count(double count) {
  for (const auto& [size, unit] : {std::pair{1e9, "B"}, {1e6, "M"}, {1e3, "k"}}) {
    if (count >= size) return fmt::format("{:g}{}", count / size, unit);
  }
  return fmt::format("{:g}", count);
}

Axis number_axis(std::string title, double most, const std::function<std::string(double)>& label) {
  constexpr int kMostSteps = 6;
  Axis axis{.title = std::move(title), .to = most > 0 ? most : 1};
  const double step = round_step(axis.to / kMostSteps);
  for (int i = 0; i <= kMostSteps && i * step <= axis.to; ++i) {
    axis.ticks.push_back({i * step, label ? label(i * step) : fmt::format("{:g}", i * step)});
  }
  return axis;
}

Axis row_axis(std::string title, const std::vector<std::string>& names, std::size_t stride) {
  Axis axis{.title = std::move(title), .from = static_cast<double>(names.size()), .to = 0, .grid = false};
  for (std::size_t i = 0; i < names.size(); i += stride) axis.ticks.push_back({static_cast<double>(i) + 0.5, names[i]});
  return axis;
}

Chart::Chart(Axis x, Axis y, double height_px) : x_(std::move(x)), y_(std::move(y)), height_(height_px) { draw_axes(); }

void Chart::draw_axes() {
  for (const auto& [at, label] : x_.ticks) {
    if (x_.grid) line({at, y_.from}, {at, y_.to}, "grid");
    text({at, y_.from}, label, Anchor::Middle, {0, 13}, "");
  }
  for (const auto& [at, label] : y_.ticks) {
    if (y_.grid) line({x_.from, at}, {x_.to, at}, "grid");
    text({x_.from, at}, label, Anchor::End, {-8, 0}, "");
  }
  text({(x_.from + x_.to) / 2, y_.from}, x_.title, Anchor::Middle, {0, 33}, "");
  text({x_.from, y_.to}, y_.title, Anchor::Start, {-44, -13}, "");
}

std::string Chart::left(double x) const { return percentage(x_.share(x)); }

long Chart::column(double x) const { return std::lround(x_.share(x) * kColumns); }

void Chart::box(const Box& where, std::string_view style, std::string_view hint) {
  const auto& [from, to] = where;
  marks_ += element("rect",
                    {{"class", std::string(style)},
                     {"x", left(from.x)},
                     {"y", pixels(std::min(top(from.y), top(to.y)))},
                     {"width", percentage(x_.share(to.x) - x_.share(from.x))},
                     {"height", pixels(std::abs(top(from.y) - top(to.y)))}},
                    hint_of(hint));
}

void Chart::boxes(const std::vector<Box>& list, std::string_view style) {
  std::string path;
  for (const auto& [from, to] : list) {
    const auto start = column(from.x);
    const auto end = column(to.x);
    path += fmt::format("M{} {}h{}V{}H{}", start, std::lround(top(from.y)), end - start, std::lround(top(to.y)), start);
  }
  stretched_path(path, style);
}

void Chart::curve(const std::vector<Point>& points, std::string_view style) {
  std::string path;
  for (const auto& [x, y] : points) path += fmt::format("{}{} {}", path.empty() ? 'M' : 'L', column(x), pixels(top(y)));
  stretched_path(path, fmt::format("curve {}", style));
}

void Chart::stretched_path(const std::string& path, std::string_view style) {
  marks_ += element("svg",
                    {{"viewBox", fmt::format("0 0 {} {}", kColumns, pixels(height_))}, {"preserveAspectRatio", "none"}},
                    element("path", {{"class", std::string(style)}, {"d", path}}));
}

void Chart::line(Point from, Point to, std::string_view style) {
  marks_ += element("line", {{"class", std::string(style)},
                             {"x1", left(from.x)},
                             {"y1", pixels(top(from.y))},
                             {"x2", left(to.x)},
                             {"y2", pixels(top(to.y))}});
}

void Chart::dot(Point at, double radius_px, std::string_view style, std::string_view hint) {
  marks_ +=
      element("circle",
              {{"class", std::string(style)}, {"cx", left(at.x)}, {"cy", pixels(top(at.y))}, {"r", pixels(radius_px)}},
              hint_of(hint));
}

void Chart::text(Point at, std::string_view words, Anchor anchor, Point shift_px, std::string_view style) {
  constexpr std::array kAnchors{"", "middle", "end"};
  if (words.empty()) return;
  marks_ += element("text",
                    {{"class", std::string(style)},
                     {"x", left(at.x)},
                     {"y", pixels(top(at.y) + shift_px.y)},
                     {"dx", shift_px.x == 0 ? "" : pixels(shift_px.x)},
                     {"text-anchor", kAnchors.at(static_cast<std::size_t>(anchor))}},
                    words);
}

Html Chart::render_bare(std::string_view description) const {
  return element(
      "svg",
      {{"width", "100%"}, {"height", pixels(height_)}, {"role", "img"}, {"aria-label", std::string(description)}},
      marks_);
}

Html Chart::render(std::string_view description, std::string_view style) const {
  return styled("div", "scroll", styled("div", fmt::format("chart {}", style), render_bare(description)));
}

}  // namespace caravan::html
