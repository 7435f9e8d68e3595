#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/report/markup.h"

namespace caravan::html {

struct Tick {
  double at = 0;
  std::string label;
};

/// Runs from the left or the bottom, where its value is `from`.
struct Axis {
  std::string title;
  double from = 0;
  double to = 1;
  std::vector<Tick> ticks;
  bool grid = true;

  double share(double value) const { return (value - from) / (to - from); }
};

/// Without trailing zeros: 2M, 2.5M.
std::string round_count(double count);

/// From zero to `most`, with ticks at round numbers.
Axis number_axis(std::string title, double most, const std::function<std::string(double)>& label = {});
/// Row i lies between i and i + 1, from the top. Only every `stride`th is named.
Axis row_axis(std::string title, const std::vector<std::string>& names, std::size_t stride = 1);

struct Point {
  double x = 0;
  double y = 0;
};

struct Box {
  Point from;
  Point to;
};

enum class Anchor { Start, Middle, End };

/// An SVG drawing in the units of its axes. Its height is fixed and its width is the page's, so that text keeps its
/// size on any screen. A `style` is classes of the style sheet, and a `hint` shows under the pointer.
class Chart {
 public:
  Chart(Axis x, Axis y, double height_px);

  void box(const Box& where, std::string_view style, std::string_view hint = {});
  /// For thousands: a fifth of the bytes, without hints or outlines.
  void boxes(const std::vector<Box>& list, std::string_view style);
  void line(Point from, Point to, std::string_view style);
  void curve(const std::vector<Point>& points, std::string_view style);
  void dot(Point at, double radius_px, std::string_view style, std::string_view hint = {});
  /// `shift_px` is to the right and down.
  void text(Point at, std::string_view words, Anchor anchor, Point shift_px = {}, std::string_view style = "strong");

  /// With room for the axes. `description` is for screen readers.
  Html render(std::string_view description, std::string_view style = "") const;
  /// The marks alone, as for a cell of a table.
  Html render_bare(std::string_view description) const;

 private:
  void draw_axes();
  long column(double x) const;
  void stretched_path(const std::string& path, std::string_view style);
  std::string left(double x) const;
  double top(double y) const { return (1 - y_.share(y)) * height_; }

  Axis x_;
  Axis y_;
  double height_;
  Html marks_;
};

}  // namespace caravan::html
