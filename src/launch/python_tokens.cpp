#include "launch/python_tokens.h"

#include <cctype>

#include "base/spelling.h"

namespace caravan::launch::python {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) != 0 || c == '_' || byte >= 0x80;
}

std::size_t end_of_string(std::string_view text, std::size_t at) {
  const std::string triple(3, text[at]);
  const std::string_view mark = text.substr(at, text.substr(at).starts_with(triple) ? 3 : 1);
  for (at += mark.size(); at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text.substr(at).starts_with(mark)) return at + mark.size();
    if (mark.size() == 1 && text[at] == '\n') return at;
  }
  return text.size();
}

}  // namespace

Token token_at(std::string_view rest) {
  const auto is_quote = [&](std::size_t at) { return at < rest.size() && (rest[at] == '"' || rest[at] == '\''); };
  std::size_t size = 0;
  if (is_digit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && is_digit(rest[1]))) {
    const auto is_exponents_sign = [&] {
      return (rest[size] == '-' || rest[size] == '+') && (rest[size - 1] | 0x20) == 'e';
    };
    while (size < rest.size() && (is_letter(rest[size]) || rest[size] == '.' || is_exponents_sign())) ++size;
    return {Token::Type::Number, rest.substr(0, size)};
  }
  while (size < rest.size() && is_letter(rest[size])) ++size;
  if (is_quote(size) && rest.substr(0, size).find_first_not_of("rbfuRBFU") == std::string_view::npos) {
    return {Token::Type::String, rest.substr(0, end_of_string(rest, size))};
  }
  if (size > 0) return {Token::Type::Word, rest.substr(0, size)};
  if (is_among(rest.substr(0, 3), {"**=", "//=", "<<=", ">>="})) return {Token::Type::Sign, rest.substr(0, 3)};
  const bool pair = is_among(
      rest.substr(0, 2),
      {"**", "//", "<<", ">>", "->", "==", "!=", "<=", ">=", ":=", "+=", "-=", "*=", "/=", "%=", "|=", "&=", "^="});
  return {Token::Type::Sign, rest.substr(0, pair ? 2 : 1)};
}

std::optional<std::string> characters_of(std::string_view token) {
  const std::string_view prefix = token.substr(0, token.find_first_of("\"'"));
  token.remove_prefix(prefix.size());
  const std::size_t marks = token.size() >= 6 && token[1] == token[0] && token[2] == token[0] ? 3 : 1;
  if (token.size() < 2 || !token.ends_with(token.substr(0, marks))) return std::nullopt;
  token = token.substr(marks, token.size() - 2 * marks);
  const auto has = [](std::string_view text, const char* any) { return text.find_first_of(any) != text.npos; };
  if (has(prefix, "fF") && has(token, "{}")) return std::nullopt;
  if (has(prefix, "rR")) return std::string(token);
  std::string text;
  for (std::size_t i = 0; i < token.size(); ++i) {
    if (token[i] != '\\' || i + 1 == token.size()) {
      text += token[i];
    } else if (const std::size_t at = std::string_view("ntr\\\"'").find(token[++i]); at != std::string_view::npos) {
      text += "\n\t\r\\\"'"[at];
    } else if (token[i] != '\n') {
      return std::nullopt;
    }
  }
  return text;
}

}  // namespace caravan::launch::python
