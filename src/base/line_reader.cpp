#include "base/line_reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace caravan {
namespace {

/// So long a line is no program's output, and the end of it may never come.
constexpr std::size_t kMaxSkippedBytes = std::size_t{64} << 20U;

bool ends_line(char32_t c) { return c == '\n' || c == '\r'; }

void check_length(std::size_t bytes, const std::string& name, std::size_t line) {
  if (bytes <= kMaxSkippedBytes) return;
  throw InputError("{}, line {}: longer than {} MiB, the limit for a line", name, line, kMaxSkippedBytes >> 20U);
}

[[noreturn]] void refuse(const std::string& name) {
  const int cause = errno;
  throw InputError("cannot read {}: {}", name,
                   cause == EISDIR ? "it is a folder" : std::generic_category().message(cause));
}

/// Of the sequence that `text` starts with, by ECMA-48.
std::size_t escape_length(std::string_view text) {
  if (text.starts_with("\x1b]")) {  // a window's title or a link, up to BEL or the escape that ends it
    const std::size_t end = std::min(text.find_first_of("\a\x1b", 2), text.size());
    return text.substr(end).starts_with('\a') ? end + 1 : end;
  }
  const bool has_parameters = text.starts_with("\x1b[");
  std::size_t at = has_parameters ? 2 : 1;
  while (at < text.size() && text[at] >= ' ' && text[at] < (has_parameters ? '@' : '0')) ++at;
  return at < text.size() && text[at] >= '0' && text[at] <= '~' ? at + 1 : at;
}

void remove_escapes(std::string& line) {
  std::size_t kept = line.find('\x1b');
  if (kept == std::string::npos) return;
  for (std::size_t at = kept; at < line.size();) {
    if (line[at] == '\x1b') {
      at += escape_length(std::string_view(line).substr(at));
    } else {
      line[kept++] = line[at++];
    }
  }
  line.resize(kept);
}

/// Text that was copied from a web page has no-break spaces.
std::string with_plain_spaces(std::string_view line) {
  constexpr std::string_view kNoBreak = "\xc2\xa0";
  std::string plain;
  while (!line.empty()) {
    const bool space = line.starts_with(kNoBreak);
    plain += space ? ' ' : line.front();
    line.remove_prefix(space ? kNoBreak.size() : 1);
  }
  return plain;
}

}  // namespace

LineReader::LineReader(const std::string& path)
    : name_(path == "-" ? "standard input" : path),
      block_(std::size_t{1} << 16U),
      descriptor_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) refuse(name_);
}

LineReader::~LineReader() { close(descriptor_); }

bool LineReader::holds(std::size_t bytes) {
  while (end_ - at_ < bytes) {
    std::memmove(block_.data(), block_.data() + at_, end_ - at_);
    end_ -= at_;
    at_ = 0;
    const ssize_t count = read(descriptor_, block_.data() + end_, block_.size() - end_);
    if (count == 0) return false;
    if (count < 0 && errno != EINTR) refuse(name_);
    if (count > 0) end_ += static_cast<std::size_t>(count);
  }
  return true;
}

void LineReader::detect_encoding() {
  holds(kSignatureBytes);
  const std::string_view start(block_.data(), end_);
  refuse_binary(name_, start);
  encoding_ = encoding_of(start);
}

/// `ending` is 0 at the end of the file.
void LineReader::count_line(char ending, bool empty) {
  if (empty && ending == 0) return;
  const bool second_half = std::exchange(last_ending_, ending) == '\r' && ending == '\n' && empty;
  if (!second_half) ++lines_read_;
  if (!empty) unterminated_ = ending == 0;
}

std::string LineReader::where() const { return fmt::format("{}, line {}", name_, line_number_); }

bool LineReader::read_narrow_line() {
  line_.clear();
  for (std::size_t passed = 0; holds(1);) {
    const char* const first = block_.data() + at_;
    const char* const last = std::find_if(first, first + (end_ - at_), [](unsigned char c) { return ends_line(c); });
    const auto length = static_cast<std::size_t>(last - first);
    if (line_.size() < kMaxLineBytes) {
      line_.append(first, length);
      // A crash can leave a hole of zeros in a file.
      line_.erase(std::remove(line_.end() - (last - first), line_.end(), '\0'), line_.end());
      line_.resize(std::min(line_.size(), kMaxLineBytes));
    }
    at_ += length;
    check_length(passed += length, name_, lines_read_ + 1);
    if (at_ == end_) continue;
    count_line(block_[at_++], line_.empty());
    return true;
  }
  count_line(0, line_.empty());
  return !line_.empty();
}

bool LineReader::read_wide_line() {
  line_.clear();
  for (std::size_t passed = 0; holds(encoding_.unit);) {
    const std::string_view unit(block_.data() + at_, encoding_.unit);
    at_ += unit.size();
    const char32_t code = encoding_.first_unit(unit);
    if (ends_line(code)) {
      count_line(static_cast<char>(code), line_.empty());
      return true;
    }
    if (code != 0 && line_.size() < kMaxLineBytes) line_ += unit;
    check_length(passed += unit.size(), name_, lines_read_ + 1);
  }
  count_line(0, line_.empty());
  return !line_.empty();
}

std::optional<std::string_view> LineReader::next() {
  if (!started_) detect_encoding();
  started_ = true;
  while (encoding_.unit == 1 ? read_narrow_line() : read_wide_line()) {
    if (encoding_.unit > 1 || std::ranges::any_of(line_, [](unsigned char c) { return c >= 0x80; })) {
      line_ = with_plain_spaces(to_utf8(line_, encoding_));
    }
    remove_escapes(line_);
    if (line_.empty()) continue;
    line_number_ = lines_read_;
    return line_;
  }
  return std::nullopt;
}

}  // namespace caravan
