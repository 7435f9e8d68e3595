#include "importers/evidence/json_objects.h"

#include "base/files.h"

namespace caravan::importers {
namespace {

/// Follows braces, outside of strings.
class Depth {
 public:
  /// The length of `text` up to the brace that closes the first, if it holds that one.
  std::optional<std::size_t> find_end(std::string_view text) {
    bool quoted = false;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const char letter = text[at];
      if (letter == '\\') ++at;
      if (letter == '"') quoted = !quoted;
      if (!quoted && letter == '{') ++depth_;
      if (!quoted && letter == '}' && --depth_ == 0) return at + 1;
    }
    return std::nullopt;
  }

 private:
  std::int64_t depth_ = 0;
};

}  // namespace

bool JsonObjects::advance() {
  const auto line = lines_->next();
  rest_ = line.value_or("");
  return line.has_value();
}

std::optional<Field> JsonObjects::next() {
  while (!(rest_ = trim(rest_)).starts_with('{')) {
    if (!advance()) return std::nullopt;
  }
  return starting_in(rest_);
}

Field JsonObjects::starting_in(std::string_view line) {
  rest_ = line;
  // The parser counts lines from the object's first.
  const std::string where = lines_->where();
  const std::string source = where.ends_with(", line 1") ? lines_->name() : fmt::format("the object at {}", where);
  std::string text;
  for (Depth depth;; text += '\n') {
    const auto end = depth.find_end(rest_);
    text += rest_.substr(0, end.value_or(rest_.size()));
    if (end) {
      rest_.remove_prefix(*end);
      return Field::parse_json(text, source);
    }
    if (rest_.size() >= LineReader::kMaxLineBytes) {
      throw InputError("{} is longer than {} MiB, the limit for a line; break it up with python3 -m json.tool",
                       lines_->where(), LineReader::kMaxLineBytes >> 20U);
    }
    if (text.size() > kMaxTextBytes)
      throw InputError("{} is past the {} MiB that one report may have", lines_->where(), kMaxTextBytes >> 20U);
    if (!advance()) throw InputError("{} is the last line, and the JSON is cut off", lines_->where());
  }
}

std::string plain(const Field& field) {
  return !field.present() ? "" : field.is_text() ? field.text() : field.to_json();
}

void refuse_without_object(const LineReader& lines) {
  throw InputError("{}: no line starts a JSON object; remove any prefix from the lines, and any list around the object",
                   lines.name());
}

}  // namespace caravan::importers
