#include <toml++/toml.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fields.h"
#include "base/files.h"

namespace caravan {
namespace {

void check_depth(int depth, const std::string& source) {
  if (depth > kMaxNesting) throw InputError("{} is nested more than {} levels deep", source, kMaxNesting);
}

nlohmann::json as_json(const toml::node& node, const std::string& source, int depth) {
  check_depth(depth, source);
  if (const toml::table* table = node.as_table()) {
    auto object = nlohmann::json::object();
    for (const auto& [key, value] : *table) object[std::string(key.str())] = as_json(value, source, depth + 1);
    return object;
  }
  if (const toml::array* array = node.as_array()) {
    auto list = nlohmann::json::array();
    for (const toml::node& item : *array) list.push_back(as_json(item, source, depth + 1));
    return list;
  }
  if (const auto* value = node.as_string()) return value->get();
  if (const auto* value = node.as_integer()) return value->get();
  if (const auto* value = node.as_floating_point()) return value->get();
  if (const auto* value = node.as_boolean()) return value->get();
  throw InputError("{}, line {}: write dates and times in quotes", source, node.source().begin.line);
}

/// The parser's time grows with the square of the number of tables.
constexpr std::size_t kMaxTomlBytes = std::size_t{256} << 10U;

/// Of the string that `text` starts with, in any of the four kinds of quotes.
std::size_t string_length(std::string_view text) {
  const char mark = text[0];
  const std::string quotes(text.starts_with(std::string(3, mark)) ? 3 : 1, mark);
  std::size_t at = quotes.size();
  while (at < text.size() && !text.substr(at).starts_with(quotes)) at += mark == '"' && text[at] == '\\' ? 2 : 1;
  // The content of a long string may end with quotes.
  return std::min(quotes.size() == 3 ? text.find_first_not_of(mark, at) : at + 1, text.size());
}

/// The parser recurses once for each part of a dotted key, without a limit of its own.
void refuse_deep_nesting(std::string_view text, const std::string& source) {
  int dots = 0;
  int brackets = 0;
  while (!text.empty()) {
    const char c = text[0];
    if (c == '\n' || c == '=' || c == ',') dots = 0;
    if (c == '.') ++dots;
    if (c == '[' || c == '{') ++brackets;
    if (c == ']' || c == '}') --brackets;
    check_depth(std::max(dots, brackets), source);
    text.remove_prefix(c == '"' || c == '\'' ? string_length(text)
                       : c == '#'            ? std::min(text.find('\n'), text.size())
                                             : 1);
  }
}

/// ". The line is '...'", unless it is blank.
std::string line_shown(std::string_view text, std::size_t number) {
  const std::vector<std::string_view> lines = split(text, '\n');
  if (number == 0 || number > lines.size() || lines[number - 1].empty()) return "";
  return ". The line is " + quote(lines[number - 1]);
}

}  // namespace

Field Field::parse_toml(std::string_view text, std::string source) {
  refuse_deep_nesting(text, source);
  if (text.size() > kMaxTomlBytes) {
    throw InputError("{} is larger than {} KiB, the limit for TOML", source, kMaxTomlBytes >> 10U);
  }
  try {
    nlohmann::json value = as_json(toml::parse(text), source, 0);
    return root(std::move(value), std::move(source));
  } catch (const toml::parse_error& error) {
    const std::size_t line = error.source().begin.line;
    throw InputError("{} is not valid TOML, at line {}: {}{}", source, line,
                     decode_text(printable(error.description())), line_shown(text, line));
  }
}

}  // namespace caravan
