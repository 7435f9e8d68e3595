#include "launch/python_source.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <utility>

#include "base/spelling.h"
#include "launch/python_tokens.h"

namespace caravan::launch {
namespace {

using Kind = PythonValue::Kind;
using python::characters_of;
using python::joined;
using python::made;
using python::Token;
using python::token_at;
using python::truth_of;

constexpr int kDeepest = 48;
constexpr std::size_t kLongestSource = 300;
/// The bytes that names may stand for in all, since `a = [a, a]` doubles with each line.
constexpr std::size_t kCopiedBytes = std::size_t{32} << 20U;

/// Of tokens, or of lines.
struct Range {
  std::size_t first = 0;
  std::size_t end = 0;

  bool empty() const { return first >= end; }
};

struct Line {
  std::size_t indent = 0;
  Range tokens;
};

PythonValue number_in(std::string_view token) {
  std::string digits(token);
  std::erase(digits, '_');
  char* end = nullptr;
  const double number = std::strtod(digits.c_str(), &end);
  return *end == '\0' ? made(Kind::Number, number) : PythonValue{};
}

/// Beyond any budget if it is too deep.
std::size_t bytes_of(const PythonValue& value, int depth = 0) {
  if (depth > kDeepest) return kCopiedBytes + 1;
  std::size_t bytes = sizeof value + value.source.size() + value.text.size() + value.key.size();
  for (const PythonValue& item : value.items) bytes += bytes_of(item, depth + 1);
  for (const PythonValue& item : value.keywords) bytes += bytes_of(item, depth + 1);
  return bytes;
}

void add_calls(const PythonValue& value, std::vector<const PythonValue*>& calls) {
  if (value.kind == Kind::Call) calls.push_back(&value);
  for (const PythonValue& item : value.items) add_calls(item, calls);
  for (const PythonValue& item : value.keywords) add_calls(item, calls);
}

class Reader {
 public:
  explicit Reader(std::string_view text) { tokenize(text); }

  PythonSource read() && {
    block({0, lines_.size()}, false, 0);
    source_.statements = std::exchange(statements_, {});
    // A function runs later, and sees what the module's names came to.
    globals_ = std::exchange(locals_, {});
    for (std::size_t i = 0; i < bodies_.size(); ++i) {
      const Body body = bodies_[i];
      locals_.clear();
      for (const PythonValue& parameter : source_.functions[i].parameters) locals_[parameter.key] = {};
      simple_statements(body.same_line, false);
      block(body.lines, false, body.depth);
      source_.functions[i].statements = std::exchange(statements_, {});
    }
    return std::move(source_);
  }

 private:
  struct Body {
    Range same_line;
    Range lines;
    int depth = 0;
  };
  /// A name that is not bound to a literal has no bytes.
  struct Binding {
    PythonValue value;
    std::size_t bytes = 0;
  };
  using Names = std::map<std::string, Binding, std::less<>>;

  void tokenize(std::string_view text) {
    std::vector<std::size_t> open;
    std::size_t line_start = 0;
    bool starts_line = true;
    for (std::size_t at = 0; at < text.size();) {
      if (text[at] == '#') {
        at = text.find('\n', at);
      } else if (text[at] == '\\') {
        at = std::min(text.find('\n', at), text.size()) + 1;
      } else if (text[at] == '\n') {
        line_start = ++at;
        starts_line = open.empty();
      } else if (std::isspace(static_cast<unsigned char>(text[at])) != 0) {
        ++at;
      } else {
        if (std::exchange(starts_line, false)) lines_.push_back({at - line_start, {tokens_.size(), 0}});
        Token& token = tokens_.emplace_back(token_at(text.substr(at)));
        at += token.text.size();
        token.next = lines_.back().tokens.end = tokens_.size();
        if (is_among(token.text, {"(", "[", "{"})) open.push_back(tokens_.size() - 1);
        if (is_among(token.text, {")", "]", "}"}) && !open.empty()) {
          tokens_[open.back()].next = tokens_.size();
          open.pop_back();
        }
      }
    }
  }

  std::string_view first_of(Range range) const { return range.empty() ? "" : tokens_[range.first].text; }

  /// Outside brackets; the range's end if it is not there.
  std::size_t find(Range range, std::string_view text) const {
    std::size_t at = range.first;
    while (at < range.end && tokens_[at].text != text) at = tokens_[at].next;
    return std::min(at, range.end);
  }

  std::vector<Range> pieces(Range range, std::string_view separator) const {
    std::vector<Range> found;
    while (!range.empty()) {
      found.push_back({range.first, find(range, separator)});
      range.first = found.back().end + 1;
    }
    return found;
  }

  std::string source_of(Range range) const {
    std::string text;
    for (std::size_t i = range.first; i < range.end && text.size() < kLongestSource; ++i) {
      const std::string_view before = tokens_[i - (i > range.first ? 1 : 0)].text;
      const bool apart = i > range.first && before.data() + before.size() != tokens_[i].text.data();
      if (apart && !is_among(before, {"(", "[", "{"}) && !is_among(tokens_[i].text, {")", "]", "}"})) text += ' ';
      text += tokens_[i].text.substr(0, kLongestSource);
    }
    std::ranges::replace(text, '\n', ' ');
    return text;
  }

  PythonValue named(std::string_view name) {
    if (name == "None") return made(Kind::None);
    if (name == "True" || name == "False") return made(Kind::Boolean, name == "True" ? 1.0 : 0.0);
    if (name == "__name__") return made(Kind::Text, "__main__");
    const Names& names = locals_.contains(name) ? locals_ : globals_;
    const auto found = names.find(name);
    if (found == names.end() || found->second.bytes == 0 || found->second.bytes > budget_) {
      return made(Kind::Name, std::string(name));
    }
    budget_ -= found->second.bytes;
    return found->second.value;
  }

  /// The arguments of a call, or what stands in a list or a dict.
  void add_items(PythonValue& whole, Range range, int depth) {
    if (find(range, "for") < range.end) {
      whole.items.push_back(expression({range.first, find(range, "for")}, depth));
      whole.items.emplace_back().source = source_of(range);
      if (whole.kind != Kind::Call) whole.kind = Kind::Unknown;
      return;
    }
    for (const Range piece : pieces(range, ",")) {
      const std::size_t mark = find(piece, whole.kind == Kind::Dict ? ":" : "=");
      if (first_of(piece) == "**" || first_of(piece) == "*") {
        PythonValue spread = expression({piece.first + 1, piece.end}, depth);
        if (spread.kind == Kind::Dict || spread.kind == Kind::List) {
          std::ranges::move(spread.keywords, std::back_inserter(whole.keywords));
          std::ranges::move(spread.items, std::back_inserter(whole.items));
        } else if (first_of(piece) == "**") {
          whole.keywords.emplace_back(std::move(spread)).key = "**";
        } else {
          whole.items.emplace_back(made(Kind::Operation, "spread", {std::move(spread)})).source = source_of(piece);
        }
      } else if (mark < piece.end) {
        const PythonValue key = whole.kind == Kind::Dict ? expression({piece.first, mark}, depth) : PythonValue{};
        whole.keywords.emplace_back(expression({mark + 1, piece.end}, depth)).key =
            key.kind == Kind::Text ? key.text : source_of({piece.first, mark});
      } else {
        whole.items.push_back(expression(piece, depth));
      }
    }
  }

  /// Takes what it reads off the front of `rest`, as do the next two.
  PythonValue atom(Range& rest, int depth) {
    const Token& token = tokens_[rest.first];
    const Range inside{rest.first + 1, token.next - 1};
    rest.first = token.next;
    if (token.type == Token::Type::Word) return named(token.text);
    if (token.type == Token::Type::Number) return number_in(token.text);
    if (token.type == Token::Type::String) {
      std::optional<std::string> text = characters_of(token.text);
      for (; !rest.empty() && tokens_[rest.first].type == Token::Type::String; ++rest.first) {
        const std::optional<std::string> more = characters_of(first_of(rest));
        if (text && more) *text += *more;
        if (!more) text.reset();
      }
      return text ? made(Kind::Text, std::move(*text)) : PythonValue{};
    }
    if (inside.end < inside.first) return {};
    if (token.text == "(" && !inside.empty()) return expression(inside, depth + 1);
    PythonValue value = made(token.text == "{" ? Kind::Dict : Kind::List);
    add_items(value, inside, depth + 1);
    if (value.kind == Kind::Dict && !value.items.empty()) value.kind = Kind::List;
    return value;
  }

  PythonValue with_trailers(Range& rest, int depth) {
    const std::size_t start = rest.first;
    PythonValue value = atom(rest, depth);
    while (is_among(first_of(rest), {".", "(", "["}) && ++depth < kDeepest) {
      const Token& token = tokens_[rest.first];
      const Range inside{rest.first + 1, token.next - 1};
      value.source = source_of({start, rest.first});
      rest.first = token.next;
      if (token.text == "(") {
        PythonValue call = made(Kind::Call, value.kind == Kind::Name ? value.text : value.source);
        add_items(call, inside, depth);
        if (call.text == "dict" && call.items.empty()) call.kind = Kind::Dict;
        const bool rounds = call.text == "int" && call.items.size() == 1 && call.items[0].kind == Kind::Number;
        if (rounds) call = made(Kind::Number, std::trunc(call.items[0].number));
        if (call.kind == Kind::Dict) call.text.clear();
        value =
            value.kind == Kind::Name ? std::move(call) : joined(Kind::Unknown, "", std::move(value), std::move(call));
      } else if (token.text == ".") {
        const std::string attribute = "." + std::string(first_of(rest));
        ++rest.first;
        value = value.kind == Kind::Name ? made(Kind::Name, value.text + attribute)
                                         : joined(Kind::Unknown, "", std::move(value), {});
      } else {
        PythonValue index = expression(inside, depth);
        const bool looks_up = value.kind == Kind::Dict && index.kind == Kind::Text;
        if (const PythonValue* entry = looks_up ? value.keyword(index.text) : nullptr) {
          value = PythonValue(*entry);
        } else if (value.kind == Kind::Name && index.is_literal()) {
          value.text += '[' + (index.kind == Kind::Text ? '"' + index.text + '"' : index.source) + ']';
        } else {
          value = joined(Kind::Unknown, "", std::move(value), std::move(index));
        }
      }
    }
    return value;
  }

  /// 0 for what is no operator between two operands.
  static int precedence(std::string_view sign) {
    if (sign == "or") return 1;
    if (sign == "and") return 2;
    if (is_among(sign, {"==", "!=", "<", ">", "<=", ">=", "is", "in", "not"})) return 4;
    if (is_among(sign, {"|", "&", "^"})) return 5;
    if (is_among(sign, {"<<", ">>"})) return 6;
    if (is_among(sign, {"+", "-"})) return 7;
    if (is_among(sign, {"*", "/", "//", "%"})) return 8;
    return sign == "**" ? 9 : 0;
  }

  /// With the operators that bind at least as tightly as `least`.
  PythonValue operation(Range& rest, int least, int depth) {
    if (rest.empty() || depth >= kDeepest) return {};
    const std::size_t start = rest.first;
    PythonValue value;
    if (const std::string_view sign = first_of(rest); is_among(sign, {"-", "+", "not"})) {
      ++rest.first;
      value = folded(made(Kind::Operation, std::string(sign), {operation(rest, sign == "not" ? 3 : 9, depth + 1)}));
    } else {
      value = with_trailers(rest, depth);
    }
    bool compared = false;
    while (true) {
      value.source = source_of({start, std::min(rest.first, rest.end)});
      std::string sign(first_of(rest));
      const int level = precedence(sign);
      if (level < least || ++depth >= kDeepest) return value;
      ++rest.first;
      if (sign == "not" || (sign == "is" && first_of(rest) == "not")) {
        sign += " " + std::string(first_of(rest));
        ++rest.first;
      }
      // `a < b < c` is not `(a < b) < c`.
      const Kind kind = level == 4 && std::exchange(compared, true) ? Kind::Unknown : Kind::Operation;
      PythonValue right = operation(rest, sign == "**" ? level : level + 1, depth);
      value = folded(joined(kind, sign, std::move(value), std::move(right)));
    }
  }

  PythonValue expression(Range range, int depth) {
    PythonValue value;
    const std::size_t condition = find(range, "if");
    const std::size_t otherwise = find(range, "else");
    if (depth >= kDeepest || first_of(range) == "lambda") {
      value.kind = Kind::Unknown;
    } else if (find(range, ",") < range.end || find(range, "for") < range.end) {
      value.kind = Kind::List;
      add_items(value, range, depth + 1);
    } else if (condition < otherwise && otherwise < range.end) {
      value = made(Kind::Operation, "if");
      for (const Range part : {Range{range.first, condition}, {condition + 1, otherwise}, {otherwise + 1, range.end}}) {
        value.items.push_back(expression(part, depth + 1));
      }
      value = folded(std::move(value));
    } else {
      Range rest = range;
      value = operation(rest, 1, depth);
      if (!rest.empty()) value = joined(Kind::Unknown, "", std::move(value), {});
    }
    value.source = source_of(range);
    value.key.clear();
    return value;
  }

  void assign(Range target, PythonValue value, bool conditional) {
    if (is_among(first_of(target), {"(", "["})) target = {target.first + 1, target.end - 1};
    if (find(target, ",") == target.end) {
      assign_one(target, std::move(value), conditional);
      return;
    }
    const std::vector<Range> targets = pieces(target, ",");
    const bool pairs = value.kind == Kind::List && value.items.size() == targets.size();
    for (std::size_t i = 0; i < targets.size(); ++i) {
      PythonValue part;
      part.source = value.source;
      assign_one(targets[i], std::move(pairs ? value.items[i] : part), conditional);
    }
    if (!pairs) statements_.push_back({PythonStatement::Kind::Expression, "", std::move(value), conditional});
  }

  void assign_one(Range target, PythonValue value, bool conditional) {
    if (target.empty()) return;
    // Whatever is changed in part is no longer the literal that it was.
    Binding& binding = locals_[std::string(first_of(target))] = {};
    const PythonValue name = expression(target, 0);
    if (target.end == target.first + 1 && !conditional && value.is_literal()) binding = {value, bytes_of(value)};
    statements_.push_back({PythonStatement::Kind::Assignment, name.kind == Kind::Name ? name.text : name.source,
                           std::move(value), conditional});
  }

  void add_imports(Range range) {
    const std::size_t word = find(range, "import");
    const std::string package = word > range.first ? source_of({range.first + 1, word}) + "." : "";
    Range names{word + 1, range.end};
    if (first_of(names) == "(") names = {names.first + 1, names.end - 1};
    for (const Range piece : pieces(names, ",")) {
      const std::size_t alias = find(piece, "as");
      const std::string name = source_of({piece.first, alias});
      source_.imports[alias < piece.end ? source_of({alias + 1, piece.end}) : name] = package + name;
    }
  }

  void simple_statement(Range range, bool conditional) {
    const std::string_view word = first_of(range);
    if (word == "import" || word == "from") return add_imports(range);
    if (is_among(word, {"", "@", "pass", "assert", "raise", "global", "nonlocal", "break", "continue"})) return;
    if (word == "return") {
      statements_.push_back(
          {PythonStatement::Kind::Return, "", expression({range.first + 1, range.end}, 0), conditional});
      return;
    }
    for (const std::string_view sign : {"+=", "-=", "*=", "/=", "//=", "**=", "%=", "<<=", ">>=", "|=", "&=", "^="}) {
      const Range target{range.first, find(range, sign)};
      if (target.end == range.end) continue;
      PythonValue value = folded(joined(Kind::Operation, sign.substr(0, sign.size() - 1), expression(target, 0),
                                        expression({target.end + 1, range.end}, 0)));
      value.source = source_of(range);
      return assign_one(target, std::move(value), conditional);
    }
    const std::vector<Range> sides = pieces(range, "=");
    if (sides.size() > 1 && sides.size() < kDeepest) {
      const PythonValue value = expression(sides.back(), 0);
      for (std::size_t i = 0; i + 1 < sides.size(); ++i)
        assign({sides[i].first, find(sides[i], ":")}, value, conditional);
      return;
    }
    // As in `targets.append(...)` and `del options[...]`.
    const std::string_view changed = word == "del" ? first_of({range.first + 1, range.end}) : word;
    if (locals_.contains(changed) || globals_.contains(changed)) locals_[std::string(changed)] = {};
    PythonValue value = expression(range, 0);
    if (!value.is_literal())
      statements_.push_back({PythonStatement::Kind::Expression, "", std::move(value), conditional});
  }

  void simple_statements(Range range, bool conditional) {
    for (const Range piece : pieces(range, ";")) simple_statement(piece, conditional);
  }

  void define(Range header, const Body& body) {
    PythonFunction& function = source_.functions.emplace_back();
    function.name = first_of({header.first + 1, header.end});
    bodies_.push_back(body);
    const std::size_t open = find(header, "(");
    if (first_of(header) != "def" || open == header.end) return;
    for (Range piece : pieces({open + 1, tokens_[open].next - 1}, ",")) {
      if (is_among(first_of(piece), {"*", "**", "/"})) ++piece.first;
      if (piece.empty()) continue;
      function.parameters.emplace_back(expression({find(piece, "=") + 1, piece.end}, 0)).key = first_of(piece);
    }
  }

  void block(Range lines, bool conditional, int depth) {
    enum class Runs : std::uint8_t { Never, Perhaps, Surely };
    // Of the earlier branches of this `if`.
    Runs earlier = Runs::Perhaps;
    while (!lines.empty() && depth < kDeepest) {
      const Line& line = lines_[lines.first++];
      Range header = line.tokens;
      if (first_of(header) == "async") ++header.first;
      header.end = find(header, ":");
      const std::string_view word = first_of(header);
      const bool opens = is_among(
          word, {"def", "class", "if", "elif", "else", "for", "while", "with", "try", "except", "finally", "case"});
      if (!opens || header.end == line.tokens.end) {
        simple_statements(line.tokens, conditional);
        continue;
      }
      Body body{{header.end + 1, line.tokens.end}, {lines.first, lines.first}, depth + 1};
      while (body.lines.end < lines.end && lines_[body.lines.end].indent > line.indent) ++body.lines.end;
      lines.first = body.lines.end;
      if (word == "def" || word == "class") {
        define(header, body);
        continue;
      }
      Runs runs = Runs::Perhaps;
      if (word == "if" || word == "elif" || word == "else") {
        if (word == "if") earlier = Runs::Never;
        const std::optional<bool> holds =
            word == "else" ? true : truth_of(expression({header.first + 1, header.end}, 0));
        if (earlier == Runs::Surely || !holds.value_or(true)) continue;
        if (earlier == Runs::Never && holds) runs = Runs::Surely;
      } else if (word == "for") {
        const std::size_t in = find(header, "in");
        PythonValue each = made(Kind::Unknown, "", {expression({in + 1, header.end}, 0)});
        each.source = source_of(header);
        assign({header.first + 1, in}, std::move(each), true);
      } else if (is_among(word, {"with", "try", "finally"})) {
        runs = Runs::Surely;
      }
      earlier = runs;
      simple_statements(body.same_line, conditional || runs != Runs::Surely);
      block(body.lines, conditional || runs != Runs::Surely, depth + 1);
    }
  }

  std::vector<Token> tokens_;
  std::vector<Line> lines_;
  PythonSource source_;
  /// One for each of its functions.
  std::vector<Body> bodies_;
  std::vector<PythonStatement> statements_;
  Names globals_;
  Names locals_;
  std::size_t budget_ = kCopiedBytes;
};

}  // namespace

const PythonFunction* PythonSource::function(std::string_view name) const {
  const auto found = std::ranges::find(functions.rbegin(), functions.rend(), name, &PythonFunction::name);
  return found == functions.rend() ? nullptr : &*found;
}

std::vector<const PythonValue*> PythonSource::calls() const {
  std::vector<const PythonValue*> found;
  for (const PythonStatement& statement : statements) add_calls(statement.value, found);
  for (const PythonFunction& function : functions) {
    for (const PythonStatement& statement : function.statements) add_calls(statement.value, found);
  }
  return found;
}

PythonSource read_python(std::string_view text) { return Reader(text).read(); }

}  // namespace caravan::launch
