#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// What the first bytes of a file say about it, and its conversion to UTF-8.
namespace caravan {

struct Encoding {
  /// As iconv spells it.
  const char* name = "UTF-8";
  std::string_view mark = "\xef\xbb\xbf";
  /// The bytes of a code unit.
  std::size_t unit = 1;

  char32_t first_unit(std::string_view bytes) const;
};

/// UTF-16 or UTF-32, with or without a byte-order mark, or else UTF-8. Statistical detectors, ICU's and uchardet, take
/// short Western files for other code pages.
Encoding encoding_of(std::string_view start);

bool starts_with_mark(std::string_view start);

/// Valid UTF-8 with LF line ends, and without byte-order marks at the start of a line, where joined files have them.
/// In UTF-8, a stray byte is read as Windows-1252. What is no character becomes U+FFFD.
std::string to_utf8(std::string_view bytes, const Encoding& encoding = {});

struct BinaryFormat {
  std::string_view signature;
  /// Completes "FILE is".
  std::string_view kind;
  /// The program that prints what is packed in it, if there is one.
  std::string_view unpacker;
};

/// Enough to tell any format by its signature.
inline constexpr std::size_t kSignatureBytes = 8;

std::optional<BinaryFormat> binary_format(std::string_view start);

/// Throws if the file that starts so is no text.
void refuse_binary(const std::string& name, std::string_view start);

/// Refuses what a clone or a download left in place of a file: a Git LFS pointer or a web page.
void refuse_stand_in(const std::string& name, std::string_view start);

}  // namespace caravan
