#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/encoding.h"

namespace caravan {

/// Reads a program's output of any size line by line, in constant memory. It takes the encodings and line ends that
/// `read_text` takes, and removes the escape sequences that colour a terminal.
class LineReader {
 public:
  /// The rest of a longer line is skipped.
  static constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20U;

  /// A file, a pipe, or "-" for standard input.
  explicit LineReader(const std::string& path);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  /// The next line that is not empty, as UTF-8. It is valid until the next call.
  std::optional<std::string_view> next();
  /// For messages.
  const std::string& name() const { return name_; }
  /// Of the line that `next` last gave: "run.log, line 7".
  std::string where() const;
  /// Whether the file ends inside that line, as one that was cut off does.
  bool unterminated() const { return unterminated_; }

 private:
  /// Whether `bytes` more are in the block, after reading if need be.
  bool holds(std::size_t bytes);
  void detect_encoding();
  bool read_narrow_line();
  bool read_wide_line();
  void count_line(char ending, bool empty);

  std::string name_;
  std::vector<char> block_;
  int descriptor_;
  std::size_t at_ = 0;
  std::size_t end_ = 0;
  bool started_ = false;
  bool unterminated_ = false;
  char last_ending_ = 0;
  std::size_t lines_read_ = 0;
  std::size_t line_number_ = 0;
  Encoding encoding_;
  std::string line_;
};

}  // namespace caravan
