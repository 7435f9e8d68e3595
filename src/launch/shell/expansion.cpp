#include "launch/shell/expansion.h"

#include "launch/shell/conditions.h"

namespace caravan::launch::shell {
namespace {

// Two signs that are no bytes, and last only until a word is split.
/// Between the elements of an array.
constexpr char16_t kBreak = 0x800;
/// Where quotes stood, which make a word even of nothing.
constexpr char16_t kQuotes = 0x1000;

bool is_blank(char16_t c) { return is_one_of(c & ~(kConditional | kUnquoted), u" \t\n"); }

Text joined(std::span<const Text> words, View separator) {
  Text all;
  for (const Text& word : words) all.append(&word == words.data() ? u"" : separator).append(word);
  return all;
}

Text without_signs(Text text) {
  std::erase_if(text, [](char16_t c) { return (c & kQuotes) != 0; });
  std::ranges::replace_if(
      text, [](char16_t c) { return (c & kBreak) != 0; }, u' ');
  return text;
}

Text quoted(Text text) {
  for (char16_t& c : text) c &= ~kUnquoted;
  return text;
}

/// Each word with the blanks after it.
Value pieces_of(View text) {
  Value pieces;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (at == 0 || (is_blank(text[at - 1]) && !is_blank(text[at]))) pieces.emplace_back();
    pieces.back() += text[at];
  }
  if (!text.empty() && !is_blank(text.back())) pieces.back() += ' ';
  return pieces;
}

Value merged_elements(const Value& one, const Value& other) {
  const auto trimmed = [](View text) { return text.substr(0, text.find_last_not_of(u" \t\n") + 1); };
  const auto [rest, other_rest] = std::ranges::mismatch(one, other, {}, trimmed, trimmed);
  Value all(one.begin(), rest);
  for (auto at = rest; at != one.end(); ++at) all.push_back(marked(*at, kConditional));
  for (auto at = other_rest; at != other.end(); ++at) all.push_back(marked(*at, kConditional));
  return all;
}

Value merged_value(const Value& one, const Value& other) {
  if (one == other) return one;
  if (one.size() > 1 || other.size() > 1) return merged_elements(one, other);
  Text all = joined(merged_elements(pieces_of(joined(one, u"")), pieces_of(joined(other, u""))), u"");
  if (!all.empty()) all.pop_back();
  return {all};
}

/// A name, a position or a sign such as `@`.
std::size_t parameter_length(View text) {
  if (is_one_of(peek(text, 0), u"@*#?$!")) return 1;
  std::size_t digits = 0;
  while (is_digit(peek(text, digits))) ++digits;
  return digits > 0 ? digits : name_length(text);
}

View inside(View piece, std::size_t opening, std::size_t closing) {
  return piece.size() < opening + closing ? View() : piece.substr(opening, piece.size() - opening - closing);
}

Text in_case(Text text, bool upper) {
  for (char16_t& c : text) {
    if (c < 0x80) c = static_cast<char16_t>(upper ? std::toupper(c) : std::tolower(c));
  }
  return text;
}

std::optional<Text> text_of_number(std::optional<std::int64_t> number) {
  return number ? std::optional(text_of(std::to_string(*number))) : std::nullopt;
}

}  // namespace

Variables merged(Variables one, const Variables& other, Budget& budget) {
  static const Value kNothing;
  for (const auto& entry : other) one.try_emplace(entry.first);
  for (auto& [name, value] : one) {
    budget.spend(64 + name.size());
    const auto found = other.find(name);
    if (found != other.end() && found->second == value) continue;
    value = std::make_shared<const Value>(
        merged_value(value ? *value : kNothing, found == other.end() ? kNothing : *found->second));
    for (const Text& element : *value) budget.spend(16 * (1 + element.size()));
  }
  return one;
}

void Expander::set(const std::string& name, Value value) {
  variables[name] = std::make_shared<const Value>(std::move(value));
}

Value Expander::get(const std::string& name) {
  const auto found = variables.find(name);
  if (found == variables.end()) return {};
  for (const Text& element : *found->second) budget_.spend(16 + element.size());
  return *found->second;
}

std::vector<Text> Expander::fields(std::span<const Text> words) {
  std::vector<Text> all;
  for (const Text& word : words) {
    bool is_open = false;
    for (const char16_t c : expand(word, Quoting::None)) {
      const bool splits = (c & kBreak) != 0 || ((c & kUnquoted) != 0 && is_blank(c));
      if (!splits && !is_open) {
        budget_.spend(32);
        all.emplace_back();
      }
      is_open = !splits;
      if (is_open && (c & kQuotes) == 0) all.back() += static_cast<char16_t>(c & ~kUnquoted);
    }
  }
  return all;
}

Text Expander::pattern(View word) { return without_signs(expand(word, Quoting::None)); }

Text Expander::whole(View word) { return quoted(pattern(word)); }

Text Expander::body(const HereDocument& document) {
  budget_.spend(document.body.size());
  return document.expands ? without_signs(expand(document.body, Quoting::Document)) : document.body;
}

std::optional<std::int64_t> Expander::arithmetic(View expression) {
  return calculate(
      whole(expression), [&](View name) { return joined(get(bytes_of(name)), u" "); }, budget_);
}

bool Expander::is_unset(View word) const {
  if (peek(word, 0) == '"') word = inside(word, 1, 1);
  if (peek(word, 0) != '$') return false;
  word = peek(word, 1) == '{' ? inside(word, 2, 1) : word.substr(1);
  return name_length(word) == word.size() && !variables.contains(bytes_of(word));
}

Text Expander::expand(View word, Quoting quoting) {
  const Budget::Level level(budget_);
  const bool is_bare = quoting == Quoting::None;
  Text result;
  for (std::size_t at = 0, end = 0; at < word.size(); at = end) {
    const char16_t c = peek(word, at);
    end = is_bare || is_one_of(c, u"\\$`") ? end_of_piece(word, at, budget_) : at + 1;
    if (c == '$' && end == at + 1) end += is_digit(peek(word, end)) ? 1 : parameter_length(word.substr(end));
    const View piece = word.substr(at, end - at);
    const std::size_t before = result.size();
    if (c == '\\') {
      const View escaped = quoting == Quoting::Double ? u"\\$`\"" : u"\\$`";
      if (peek(piece, 1) != '\n') result += piece.substr(is_bare || is_one_of(peek(piece, 1), escaped) ? 1 : 0);
    } else if (is_bare && c == '\'') {
      result.append(1, kQuotes).append(inside(piece, 1, 1));
    } else if (is_bare && c == '"') {
      // An empty array makes no word.
      if (!is_one_of('@', piece)) result += kQuotes;
      result += expand(inside(piece, 1, 1), Quoting::Double);
    } else if ((c == '$' || c == '`') && piece.size() > 1) {
      const std::optional<Text> value = substitute(piece, quoting);
      result += value ? marked(*value, piece.front() & kConditional) : marked(piece, kUnknown);
    } else {
      result += static_cast<char16_t>(piece.front() | (is_bare ? kUnquoted : 0));
    }
    budget_.spend(1 + result.size() - before);
  }
  return result;
}

std::optional<Text> Expander::substitute(View piece, Quoting quoting) {
  const bool is_command = peek(piece, 0) == '`' || peek(piece, 1) == '(';
  if (!is_command) return parameter(peek(piece, 1) == '{' ? inside(piece, 2, 1) : piece.substr(1), quoting);
  const std::optional<Text> output = peek(piece, 0) == '`'   ? output_of(inside(piece, 1, 1))
                                     : peek(piece, 2) == '(' ? text_of_number(arithmetic(inside(piece, 2, 1)))
                                                             : output_of(inside(piece, 2, 1));
  return output && quoting == Quoting::None ? marked(*output, kUnquoted) : output;
}

std::optional<Text> Expander::parameter(View inside, Quoting quoting) {
  if (bytes_of(inside) == "#") inside = u"#@";
  const bool counts = peek(inside, 0) == '#';
  if (counts) inside.remove_prefix(1);
  std::string name = bytes_of(inside.substr(0, parameter_length(inside)));
  if (name.empty()) return std::nullopt;
  View rest = inside.substr(name.size());
  Text index = u"0";
  if (name == "@" || name == "*" || is_digit(name.front())) {
    index = text_of(is_digit(name.front()) ? name + "-1" : name);
    name.assign(1, '@');
  } else if (const std::size_t close = bytes_of(rest).find(']'); peek(rest, 0) == '[' && close != View::npos) {
    index = rest.substr(1, close - 1);
    rest.remove_prefix(close + 1);
  }

  Value value = get(name);
  const bool is_all = is_one_of(peek(index, 0), u"@*");
  if (!is_all) {
    const std::optional<std::int64_t> at = arithmetic(index);
    if (!at || (*at != 0 && has_mark(joined(value, u""), kConditional))) return std::nullopt;
    value = *at >= 0 && *at < std::ssize(value) ? Value{value[*at]} : Value();
  }
  const bool is_settled = !value.empty() || own_names.contains(name) || (is_all && variables.contains(name));
  Text text = joined(value, peek(index, 0) == '@' ? View(&kBreak, 1) : u" ");
  if (counts) return is_settled && certain(text) ? text_of_number(is_all ? value.size() : text.size()) : std::nullopt;

  const std::size_t colon = peek(rest, 0) == ':' ? 1 : 0;
  const char16_t sign = peek(rest, colon);
  const bool is_missing = colon > 0 ? text.empty() : value.empty();
  if (sign == '+' || (is_missing && is_one_of(sign, u"-="))) {
    if (sign == '+' && is_missing) return Text();
    const View word = rest.substr(colon + 1);
    if (sign == '=') set(name, {whole(word)});
    const Text other = marked(expand(word, Quoting::None), sign == '+' && !certain(text) ? kConditional : 0);
    return quoting == Quoting::None ? other : quoted(other);
  }
  if (const std::string change = bytes_of(rest); change == ",," || change == "^^") {
    text = in_case(text, change == "^^");
  } else if (!rest.empty() && !is_one_of(sign, u"-=?")) {
    return std::nullopt;
  }
  if (!is_settled || (is_missing && sign == '?')) return std::nullopt;
  return quoting == Quoting::None ? marked(text, kUnquoted) : text;
}

std::optional<Text> Expander::output_of(View script) {
  const Command all = parse(script, budget_);
  if (all.parts.empty()) return Text();
  if (all.parts.size() > 1 || all.parts[0].parts.size() != 1) return std::nullopt;
  const Command& command = all.parts[0].parts[0];
  const std::vector<Text> words = fields(command.words);
  if (command.kind != Command::Kind::Simple || words.empty()) return std::nullopt;
  const std::string program = bytes_of(words.front());
  const Text arguments = joined(std::span(words).subspan(1), u" ");
  if (program == "echo") return arguments;
  if (program == "expr")
    return text_of_number(calculate(
        arguments, [](View) { return Text(); }, budget_));
  if (program != "cat" || words.size() > 1 || !command.input) return std::nullopt;
  const Text text = body(*command.input);
  return text.substr(0, text.find_last_not_of('\n') + 1);
}

}  // namespace caravan::launch::shell
