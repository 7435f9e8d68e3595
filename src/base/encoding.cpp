#include "base/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace caravan {
namespace {

using namespace std::string_view_literals;

constexpr wchar_t kMark = 0xfeff;
constexpr wchar_t kReplacement = 0xfffd;
constexpr wchar_t kLastCharacter = 0x10ffff;

/// UTF-32's come first, as one of their marks starts with one of UTF-16's.
constexpr std::array kWideEncodings{Encoding{"UTF-32LE", "\xff\xfe\0\0"sv, 4},
                                    Encoding{"UTF-32BE", "\0\0\xfe\xff"sv, 4}, Encoding{"UTF-16LE", "\xff\xfe"sv, 2},
                                    Encoding{"UTF-16BE", "\xfe\xff"sv, 2}};

constexpr BinaryFormat kBinaryFormats[] = {{"\x1f\x8b", "compressed", "zcat"},
                                           {"\x28\xb5\x2f\xfd", "compressed", "zstdcat"},
                                           {"\xfd\x37zXZ", "compressed", "xzcat"},
                                           {"BZh91AY&", "compressed", "bzcat"},
                                           {"PK\x03\x04", "a zip archive or an Office document", ""},
                                           {"\xd0\xcf\x11\xe0", "an Office document", ""},
                                           {"PAR1\x15", "a Parquet table", ""},
                                           {"\x93NUMPY", "a NumPy array", ""},
                                           {"%PDF-", "a PDF document", ""}};

/// Appends as much of `bytes` as is valid in `from`, and returns the rest.
template <typename Text>
std::string_view convert(std::string_view bytes, const char* from, const char* to, Text& text) {
  thread_local std::map<std::pair<const char*, const char*>, std::shared_ptr<void>> converters;
  std::shared_ptr<void>& converter = converters[{from, to}];
  if (!converter) {
    iconv_t opened = iconv_open(to, from);
    if (std::bit_cast<std::intptr_t>(opened) == -1) throw RunError("this system's iconv cannot read {}", from);
    converter.reset(opened, iconv_close);
  }
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): iconv only reads it
  char* in = const_cast<char*>(bytes.data());
  std::size_t left = bytes.size();
  for (bool full = true; full;) {
    std::array<typename Text::value_type, 256> block{};
    char* out = reinterpret_cast<char*>(block.data());
    std::size_t room = sizeof block;
    full = iconv(converter.get(), &in, &left, &out, &room) == SIZE_MAX && errno == E2BIG;
    text.append(block.data(), block.size() - room / sizeof block[0]);
  }
  return {in, left};
}

std::wstring decode(std::string_view bytes, const Encoding& encoding) {
  constexpr const char* kCodes = "WCHAR_T";
  std::wstring codes;
  while ((bytes = convert(bytes, encoding.name, kCodes, codes)).size() >= encoding.unit) {
    if (encoding.unit > 1 || !convert(bytes.substr(0, 1), "CP1252", kCodes, codes).empty()) codes += kReplacement;
    bytes.remove_prefix(encoding.unit);
  }
  return codes;
}

/// Leaves out what logs hold: zeros after a crash, a progress bar's backspaces, and the escapes of colours.
bool is_foreign_to_text(unsigned char c) { return c > 0 && c < ' ' && c != '\x1b' && (c < '\a' || c > '\r'); }

}  // namespace

char32_t Encoding::first_unit(std::string_view bytes) const {
  const bool big_endian = mark.back() == '\xff';
  char32_t code = 0;
  for (std::size_t i = 0; i < unit; ++i)
    code = code << 8U | static_cast<unsigned char>(bytes[big_endian ? i : unit - 1 - i]);
  return code;
}

Encoding encoding_of(std::string_view start) {
  for (const Encoding& wide : kWideEncodings) {
    if (start.size() < wide.unit) continue;
    // Without a mark, the encoding shows in the zeros of a first character that is in Latin-1.
    const char32_t first = wide.first_unit(start);
    if (start.starts_with(wide.mark) || (first > 0 && first <= 0xff)) return wide;
  }
  return {};
}

bool starts_with_mark(std::string_view start) { return start.starts_with(encoding_of(start).mark); }

std::string to_utf8(std::string_view bytes, const Encoding& encoding) {
  std::wstring codes = decode(bytes, encoding);
  std::size_t kept = 0;
  wchar_t before = 0;
  for (const wchar_t code : codes) {
    const bool is_mark = code == kMark && (kept == 0 || codes[kept - 1] == '\n');
    if (!is_mark && (before != '\r' || code != '\n'))
      codes[kept++] = code == '\r' ? L'\n' : code > kLastCharacter ? kReplacement : code;
    before = code;
  }
  std::string text;
  convert({reinterpret_cast<const char*>(codes.data()), kept * sizeof(wchar_t)}, "WCHAR_T", "UTF-8", text);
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
  if (foreign > 16 && foreign > start.size() / 20 && encoding_of(start).unit == 1) {
    throw InputError("{} is not a text file", name);
  }
}

}  // namespace caravan
