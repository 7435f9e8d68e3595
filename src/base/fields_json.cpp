#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/fields.h"
#include "base/files.h"
#include "base/non_finite.h"

namespace caravan {
namespace {

/// A value takes up to 150 bytes of memory, however short it is in the file.
constexpr int kMaxValues = 4'000'000;

/// Of the string or comment that `text` starts with, or 0.
std::size_t opaque_length(std::string_view text) {
  if (text.starts_with("//")) return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*")) return std::min(text.find("*/", 2), text.size() - 2) + 2;
  if (!text.starts_with('"')) return 0;
  std::size_t length = 1;
  while (length < text.size() && text[length] != '"') length += text[length] == '\\' ? 2 : 1;
  return std::min(length + 1, text.size());
}

/// Blanks comments and replaces the non-finite numbers that Python writes. It holds the text to the limits before any
/// tree is built.
std::string standard_json(std::string_view text, const std::string& source) {
  std::string result;
  int depth = 0;
  int values = 0;
  while (!text.empty()) {
    const char first = text[0];
    std::size_t length = opaque_length(text);
    const auto* const word = std::ranges::find_if(kNonFinite, [&](auto known) { return text.starts_with(known); });
    if (word != std::end(kNonFinite)) {
      length = word->size();
      result += fmt::format(R"("\u0000{}")", *word);
      ++values;
    } else if (length > 0 && first == '/') {
      for (const char c : text.substr(0, length)) result += c == '\n' ? c : ' ';
    } else {
      length = std::max<std::size_t>(length, 1);
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
    const bool opens = first == '[' || first == '{';
    if (opens && ++depth > kMaxNesting) throw InputError("{} is nested more than {} levels deep", source, kMaxNesting);
    if (first == ']' || first == '}') --depth;
    if ((opens || first == ',') && ++values > kMaxValues) {
      throw InputError("{} has more than {} values, the limit for JSON", source, with_commas(kMaxValues));
    }
  }
  return result;
}

}  // namespace

Field Field::parse_json(std::string_view text, std::string source) {
  if (trim(text).empty()) throw InputError("{} is empty", source);
  refuse_stand_in(source, text);
  nlohmann::json value;
  try {
    value = nlohmann::json::parse(standard_json(text, source));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at line ..."
    // It may end inside a character.
    const std::string cause = decode_text(printable(message.substr(message.find("] ") + 2, 200)));
    throw InputError("{} is not valid JSON: {}", source, cause);
  }
  if (!value.is_object())
    throw InputError("{} must hold a JSON object, but holds a JSON {}", source, value.type_name());
  return root(std::move(value), std::move(source));
}

}  // namespace caravan
