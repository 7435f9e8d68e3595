#include "launch/trl/yaml.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace caravan::launch::trl {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

/// The first place outside quotes and brackets at which `is_wanted` holds. A quote counts only where a scalar starts.
template <typename Condition>
std::size_t find_outside(std::string_view text, Condition is_wanted) {
  char quote = 0;
  char last = ',';
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote != 0) {
      if (c == '\\' && quote == '"') ++i;
      if (c == quote) quote = 0;
      continue;
    }
    if (is_wanted(i, depth)) return i;
    if ((c == '"' || c == '\'') && std::string_view(",:[{-'").find(last) != kNone) quote = c;
    depth += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
    if (c != ' ' && c != '\t') last = c;
  }
  return kNone;
}

std::string_view without_comment(std::string_view line) {
  return trim(line.substr(0, find_outside(line, [&](std::size_t i, int) {
                            return line[i] == '#' && (i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t');
                          })));
}

std::size_t end_of_key(std::string_view text) {
  return find_outside(text, [&](std::size_t i, int depth) {
    return text[i] == ':' && depth == 0 &&
           (i + 1 == text.size() || text[i + 1] == ' ' || text[i + 1] == '\t' || (i > 0 && text[i - 1] == '"'));
  });
}

std::string unquoted(std::string_view text) {
  text = trim(text);
  const bool is_quoted =
      text.size() >= 2 && (text.front() == '"' || text.front() == '\'') && text.back() == text.front();
  return std::string(is_quoted ? text.substr(1, text.size() - 2) : text);
}

/// What stands between the brackets and the commas.
std::vector<std::string_view> items_of(std::string_view text) {
  std::vector<std::string_view> items;
  for (text = text.substr(1, text.size() - 2); !trim(text).empty();) {
    const std::size_t comma =
        find_outside(text, [&](std::size_t i, int depth) { return text[i] == ',' && depth == 0; });
    items.push_back(trim(text.substr(0, comma)));
    text = comma == kNone ? "" : text.substr(comma + 1);
  }
  return items;
}

/// Without an anchor or a tag in front.
std::string_view bare(std::string_view text) {
  text = trim(text);
  if (!text.starts_with('&') && !text.starts_with('!')) return text;
  return trim(text.substr(std::min(text.find(' '), text.size())));
}

void read_value(const std::string& name, std::string_view text, NamedValues& values, int depth) {
  if (depth > kMaxNesting) throw InputError("{} is nested too deeply", quote(values.source()));
  text = bare(text);
  if (text.starts_with('{') && text.ends_with('}')) {
    for (const std::string_view item : items_of(text)) {
      if (const std::size_t colon = end_of_key(item); colon != kNone)
        read_value(dotted(name, unquoted(item.substr(0, colon))), item.substr(colon + 1), values, depth + 1);
    }
    return;
  }
  std::optional<std::string> value = unquoted(text);
  if (text.starts_with('[') && text.ends_with(']')) {
    std::vector<std::string> items;
    for (const std::string_view item : items_of(text)) items.push_back(unquoted(item));
    value = join(items, ",");
  }
  if (text.starts_with('*') || value->starts_with("${")) value.reset();
  values.set(name, {value, fmt::format("{}: {}", name, text)});
}

struct Line {
  std::size_t indent = 0;
  std::string_view text;

  bool is_item() const { return text == "-" || text.starts_with("- "); }
};

std::vector<Line> lines_of(std::string_view text) {
  std::vector<Line> lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (const std::string_view content = without_comment(line); !content.empty())
      lines.push_back({line.find_first_not_of(" \t"), content});
  }
  return lines;
}

}  // namespace

void read_yaml_value(const std::string& name, std::string_view text, NamedValues& values) {
  read_value(name, text, values, 0);
}

void read_yaml(std::string_view text, NamedValues& values) {
  const std::vector<Line> lines = lines_of(text);
  std::vector<std::pair<std::size_t, std::string>> sections;
  for (auto line = lines.begin(); line != lines.end();) {
    const auto [indent, content] = *line++;
    const std::size_t colon = end_of_key(content);
    if (colon == kNone) continue;
    while (!sections.empty() && sections.back().first >= indent) sections.pop_back();
    const std::string name = dotted(sections.empty() ? "" : sections.back().second, unquoted(content.substr(0, colon)));
    std::string value(bare(content.substr(colon + 1)));
    const bool is_list = value.empty() && line != lines.end() && line->is_item();
    if (value.empty() && !is_list && line != lines.end() && line->indent > indent && end_of_key(line->text) != kNone) {
      if (sections.size() == kMaxNesting) throw InputError("{} is nested too deeply", quote(values.source()));
      sections.emplace_back(indent, name);
      continue;
    }
    const bool is_flow = value.starts_with('[') || value.starts_with('{');
    const auto continues = [&, own = indent](const Line& next) {
      const bool closes = is_flow && (next.text.starts_with(']') || next.text.starts_with('}'));
      return next.indent > own || (next.indent == own && (closes || (is_list && next.is_item())));
    };
    if (value.starts_with('|') || value.starts_with('>')) value.clear();
    for (; line != lines.end() && continues(*line); ++line) {
      value += is_list && line->is_item() ? fmt::format("{}{}", value.empty() ? "" : ", ", trim(line->text.substr(1)))
                                          : fmt::format(" {}", line->text);
    }
    read_yaml_value(name, is_list ? '[' + value + ']' : value, values);
  }
}

}  // namespace caravan::launch::trl
