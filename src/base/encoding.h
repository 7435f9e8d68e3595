#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// What the first bytes of a file say about it, and its conversion to UTF-8.
namespace caravan {

/// The byte-order mark of the UTF-16 or UTF-32 that a text is in, whether or not it starts with one. It is as long as
/// one unit of that encoding, and empty for any other.
std::string_view wide_mark(std::string_view start);

bool starts_with_mark(std::string_view start);

/// The unit that `bytes` starts with, in the encoding of `mark`.
char32_t wide_unit(std::string_view bytes, std::string_view mark);

/// Valid UTF-8 with LF line ends, and without byte-order marks at the start of a line, where joined files have them.
/// With no `mark`, a byte that is not UTF-8 is read as Windows-1252. What is no character becomes U+FFFD.
std::string to_utf8(std::string_view bytes, std::string_view mark);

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
