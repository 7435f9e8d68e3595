#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/fields.h"
#include "base/line_reader.h"

namespace caravan::importers {

/// The JSON objects of a file, one after another. Tools print warnings around them, and loops print many.
class JsonObjects {
 public:
  explicit JsonObjects(LineReader& lines) : lines_(&lines) {}

  /// The next that starts a line, or that follows the last on its line. One that is cut off is refused.
  std::optional<Field> next();
  /// The one that `line` starts, which the reader has just given.
  Field starting_in(std::string_view line);

 private:
  bool advance();

  LineReader* lines_;
  /// Of the current line.
  std::string_view rest_;
};

/// Text without its quotes, and any other value as JSON.
std::string plain(const Field& field);

/// For a file whose keys are known, but in which `next` found nothing.
[[noreturn]] void refuse_without_object(const LineReader& lines);

}  // namespace caravan::importers
