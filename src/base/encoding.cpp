#include "base/encoding.h"
#include "base/text.h"

#include <algorithm>

#include "base/error.h"

namespace caravan {
namespace {

using namespace std::string_view_literals;

constexpr char32_t kMark = 0xfeff;
constexpr char32_t kReplacement = 0xfffd;
/// UTF-32's come first, as one of them starts with one of UTF-16's.
constexpr std::string_view kWideMarks[] = {"\xff\xfe\0\0"sv, "\0\0\xfe\xff"sv, "\xff\xfe"sv, "\xfe\xff"sv};
/// Bytes 0x80 to 0x9f. The others are as in Unicode.
constexpr std::u32string_view kWindows1252 = U"€\ufffd‚ƒ„…†‡ˆ‰Š‹Œ\ufffdŽ\ufffd\ufffd‘’“”•–—˜™š›œ\ufffdžŸ";
static_assert(kWindows1252.size() == 32);

constexpr BinaryFormat kBinaryFormats[] = {{"\x1f\x8b", "compressed", "zcat"},
                                           {"\x28\xb5\x2f\xfd", "compressed", "zstdcat"},
                                           {"\xfd\x37zXZ", "compressed", "xzcat"},
                                           {"BZh91AY&", "compressed", "bzcat"},
                                           {"PK\x03\x04", "a zip archive or an Office document", ""},
                                           {"\xd0\xcf\x11\xe0", "an Office document", ""},
                                           {"PAR1\x15", "a Parquet table", ""},
                                           {"\x93NUMPY", "a NumPy array", ""},
                                           {"%PDF-", "a PDF document", ""}};

struct Character {
  char32_t code;
  std::size_t bytes;
};

bool is_character(char32_t code) { return code < 0xd800 || (code >= 0xe000 && code <= 0x10ffff); }

std::size_t trailing_bytes(char32_t code) { return code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3; }

void append_utf8(std::string& text, char32_t code) {
  constexpr unsigned kLead[] = {0, 0xc0, 0xe0, 0xf0};
  const std::size_t trailing = trailing_bytes(code);
  text += static_cast<char>(kLead[trailing] | (code >> (6 * trailing)));
  for (std::size_t i = trailing; i-- > 0;) text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3fU));
}

Character first_narrow(std::string_view bytes) {
  const unsigned lead = static_cast<unsigned char>(bytes[0]);
  const Character alone{lead >= 0x80 && lead < 0xa0 ? kWindows1252[lead - 0x80] : static_cast<char32_t>(lead), 1};
  const std::size_t trailing = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
  if (lead < 0xc0 || lead >= 0xf8 || bytes.size() <= trailing) return alone;
  char32_t code = lead & (0x3fU >> trailing);
  for (const unsigned char next : bytes.substr(1, trailing)) {
    if ((next & 0xc0U) != 0x80) return alone;
    code = code << 6U | (next & 0x3fU);
  }
  return is_character(code) && trailing_bytes(code) == trailing ? Character{code, 1 + trailing} : alone;
}

Character first_wide(std::string_view bytes, std::string_view mark) {
  const char32_t code = wide_unit(bytes, mark);
  if (is_character(code)) return {code, mark.size()};
  if (mark.size() == 2 && code < 0xdc00 && bytes.size() >= 4) {
    const char32_t low = wide_unit(bytes.substr(2), mark);
    if (low >= 0xdc00 && low < 0xe000) return {0x10000 + ((code & 0x3ffU) << 10U) + (low & 0x3ffU), 4};
  }
  return {kReplacement, mark.size()};
}

/// Leaves out what logs hold: zeros after a crash, a progress bar's backspaces, and the escapes of colours.
bool is_foreign_to_text(unsigned char c) { return c > 0 && c < ' ' && c != '\x1b' && (c < '\a' || c > '\r'); }

}  // namespace

char32_t wide_unit(std::string_view bytes, std::string_view mark) {
  const bool big_endian = mark.back() == '\xff';
  char32_t code = 0;
  for (std::size_t i = 0; i < mark.size(); ++i) {
    code = code << 8U | static_cast<unsigned char>(bytes[big_endian ? i : mark.size() - 1 - i]);
  }
  return code;
}

std::string_view wide_mark(std::string_view start) {
  for (const std::string_view mark : kWideMarks) {
    if (start.size() < mark.size()) continue;
    // Without a mark, the encoding shows in the zeros of a first character that is in Latin-1.
    const char32_t first = wide_unit(start, mark);
    if (first == kMark || (first > 0 && first <= 0xff)) return mark;
  }
  return {};
}

bool starts_with_mark(std::string_view start) {
  const std::string_view mark = wide_mark(start);
  return start.starts_with(mark.empty() ? "\xef\xbb\xbf" : mark);
}

std::string to_utf8(std::string_view bytes, std::string_view mark) {
  std::string text;
  text.reserve(bytes.size());
  for (char32_t before = 0; !bytes.empty() && bytes.size() >= mark.size();) {
    const auto [code, size] = mark.empty() ? first_narrow(bytes) : first_wide(bytes, mark);
    const bool is_mark = code == kMark && (text.empty() || text.back() == '\n');
    if (!is_mark && (before != '\r' || code != '\n')) append_utf8(text, code == '\r' ? U'\n' : code);
    before = code;
    bytes.remove_prefix(size);
  }
  return text;
}

std::optional<BinaryFormat> binary_format(std::string_view start) {
  for (const BinaryFormat& format : kBinaryFormats) {
    if (start.starts_with(format.signature)) return format;
  }
  return std::nullopt;
}

void refuse_stand_in(const std::string& name, std::string_view start) {
  const std::string first = to_lower(trim(start).substr(0, 30));
  if (first.starts_with("version https://git-lfs")) throw InputError("{} is a Git LFS pointer; run git lfs pull", name);
  if (first.starts_with("<!doctype html") || first.starts_with("<html"))
    throw InputError("{} is a web page; download the raw file", name);
}

void refuse_binary(const std::string& name, std::string_view start) {
  refuse_stand_in(name, start);
  if (const auto format = binary_format(start)) {
    if (format->unpacker.empty()) throw InputError("{} is {}; save it as text, or a table as CSV", name, format->kind);
    throw InputError("{} is {}; pipe it through {}, or unpack it first", name, format->kind, format->unpacker);
  }
  // Random bytes have 9%.
  const auto foreign = static_cast<std::size_t>(std::ranges::count_if(start, is_foreign_to_text));
  if (foreign > 16 && foreign > start.size() / 20 && wide_mark(start).empty()) {
    throw InputError("{} is not a text file", name);
  }
}

}  // namespace caravan
