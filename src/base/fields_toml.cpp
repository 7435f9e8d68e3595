#include <toml++/toml.h>

#include <nlohmann/json.hpp>

#include "base/fields.h"

namespace caravan {
namespace {

nlohmann::json as_json(const toml::node& node, const std::string& source, int depth) {
  if (depth > kMaxNesting) throw InputError("{} is nested more than {} levels deep", source, kMaxNesting);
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

/// The parser recurses once for each part of a dotted key, without a limit of its own.
void refuse_long_lines(std::string_view text, const std::string& source) {
  constexpr std::size_t kLongest = 4096;
  for (std::size_t at = 0, line = 1; at < text.size(); ++line) {
    const std::size_t end = std::min(text.find('\n', at), text.size());
    if (end - at > kLongest) throw InputError("{}, line {}: longer than {} characters", source, line, kLongest);
    at = end + 1;
  }
}

}  // namespace

Field Field::parse_toml(std::string_view text, std::string source) {
  refuse_long_lines(text, source);
  try {
    nlohmann::json value = as_json(toml::parse(text), source, 0);
    return root(std::move(value), std::move(source));
  } catch (const toml::parse_error& error) {
    throw InputError("{} is not valid TOML, at line {}: {}", source, error.source().begin.line,
                     printable(error.description()));
  }
}

}  // namespace caravan
