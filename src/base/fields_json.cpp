#include <nlohmann/json.hpp>

#include "base/fields.h"

namespace caravan {
namespace {

/// Replaces the non-finite numbers that Python writes by null, and refuses deep nesting before any tree is built.
std::string standard_json(std::string_view text, const std::string& source) {
  std::string result;
  int depth = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    std::size_t length = 1;
    std::string_view replacement;
    if (rest[0] == '"') {
      while (length < rest.size() && rest[length] != '"') length += rest[length] == '\\' ? 2 : 1;
      ++length;
    } else if (rest.starts_with("//")) {
      length = std::min(rest.find('\n'), rest.size());
    } else if (rest[0] == '[' || rest[0] == '{') {
      if (++depth > kMaxNesting) throw InputError("{} is nested more than {} levels deep", source, kMaxNesting);
    } else if (rest[0] == ']' || rest[0] == '}') {
      --depth;
    } else {
      for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
        if (!rest.starts_with(word)) continue;
        length = word.size();
        replacement = "null";
      }
    }
    result += replacement.empty() ? rest.substr(0, length) : replacement;
    at += length;
  }
  return result;
}

}  // namespace

Field Field::parse_json(std::string_view text, std::string source) {
  if (trim(text).empty()) throw InputError("{} is empty", source);
  nlohmann::json value;
  try {
    // The second check of depth holds even where a comment has misled the first.
    const auto guard = [&](int depth, auto /*event*/, auto& /*value*/) {
      if (depth > kMaxNesting) throw InputError("{} is nested more than {} levels deep", source, kMaxNesting);
      return true;
    };
    const bool has_block_comment = text.find("/*") != std::string_view::npos;
    value = nlohmann::json::parse(standard_json(text, source),
                                  has_block_comment ? nlohmann::json::parser_callback_t(guard) : nullptr, true, true);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at line ..."
    throw InputError("{} is not valid JSON: {}", source, printable(message.substr(message.find("] ") + 2, 200)));
  }
  if (!value.is_object())
    throw InputError("{} must hold a JSON object, but holds a JSON {}", source, value.type_name());
  return root(std::move(value), std::move(source));
}

}  // namespace caravan
