#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/report/markup.h"

// The parts that any page is made of.
namespace caravan::html {

/// A whole file. It loads nothing and runs nothing, and its policy tells the browser to refuse both.
std::string document(std::string_view kind, std::string_view title, std::string_view subtitle, const Html& body);

/// `id` is its anchor, and `note` says how to read it.
Html section(std::string_view id, const Html& title, std::string_view note, const Html& content);
/// Side by side, where the screen is wide enough.
inline Html columns(const Html& sections) { return sections.empty() ? Html() : styled("div", "columns", sections); }
/// One above the other, as one of those columns.
inline Html stacked(const Html& sections) { return styled("div", "stacked", sections); }
/// Hidden until `summary` is clicked.
inline Html folded(std::string_view summary, const Html& content) {
  return tag("details", tag("summary", summary) + content);
}

struct Figure {
  std::string label;
  std::string value;
  Html remark;
};
/// A few numbers, set large.
Html figures(const std::vector<Figure>& list);

Html bullets(const std::vector<std::string>& sentences);
Html facts(const std::vector<std::pair<std::string, std::string>>& list);
/// Wraps between its flags, and is copied as one line.
Html command_line(std::string_view command);

/// A name, and the class of the style sheet that colours it.
struct Series {
  std::string_view name;
  std::string_view colour;
};
/// `figures` is empty, or has one for each series.
Html legend(const std::vector<Series>& list, const std::vector<Html>& figures = {});

}  // namespace caravan::html
