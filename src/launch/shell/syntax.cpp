#include "launch/shell/syntax.h"

#include <initializer_list>
#include <utility>

namespace caravan::launch::shell {
namespace {

using Kind = Command::Kind;
using After = Command::After;

std::size_t end_of_line(View text, std::size_t at) {
  while (at < text.size() && peek(text, at) != '\n') ++at;
  return at;
}

/// `at` is at the opening bracket.
std::size_t end_of_brackets(View text, std::size_t at, Budget& budget) {
  const Budget::Level level(budget);
  const char16_t open = peek(text, at);
  const char16_t close = open == '(' ? ')' : '}';
  int depth = 0;
  while (at < text.size()) {
    const char16_t c = peek(text, at);
    if (c == close && --depth == 0) return at + 1;
    if (c == open) ++depth;
    const bool is_comment = open == '(' && c == '#' && is_one_of(peek(text, at - 1), u" \t\n(");
    at = is_comment ? end_of_line(text, at) : end_of_piece(text, at, budget);
  }
  return text.size();
}

class Parser {
 public:
  Parser(View text, Budget& budget) : text_(text), budget_(budget) { budget.spend(text.size()); }

  Command script() {
    Command all = list({});
    while (at_ < text_.size()) {
      ++at_;
      all.parts.push_back(list({}));
    }
    return all;
  }

  std::vector<Text> elements() {
    std::vector<Text> words;
    for (skip_lines(); at_ < text_.size(); skip_lines()) {
      if (Text next = word(); next.empty()) {
        ++at_;
      } else {
        words.push_back(std::move(next));
      }
    }
    return words;
  }

 private:
  struct AwaitedDocument {
    std::shared_ptr<HereDocument> document;
    std::string end;
    bool strips_tabs = false;
  };

  char16_t next(std::size_t ahead = 0) const { return peek(text_, at_ + ahead); }
  bool sees(View token) const {
    for (std::size_t i = 0; i < token.size(); ++i) {
      if (next(i) != token[i]) return false;
    }
    return true;
  }
  bool ends_word(std::size_t ahead = 0) const {
    return at_ + ahead >= text_.size() || is_one_of(next(ahead), u" \t\n;&|<>()");
  }
  bool sees_keyword(View keyword) const { return sees(keyword) && ends_word(keyword.size()); }
  bool take(View token) {
    skip_blanks();
    if (!sees(token)) return false;
    at_ += token.size();
    return true;
  }
  bool take_keyword(View keyword) {
    skip_blanks();
    return sees_keyword(keyword) && take(keyword);
  }

  void skip_blanks() {
    while (next() == ' ' || next() == '\t' || sees(u"\\\n")) at_ += next() == '\\' ? 2 : 1;
    if (next() == '#') at_ = end_of_line(text_, at_);
  }
  void skip_lines() {
    while (take(u"\n")) {
      for (const AwaitedDocument& awaited : std::exchange(awaited_, {})) read_body(awaited);
    }
  }
  void read_body(const AwaitedDocument& awaited) {
    while (at_ < text_.size()) {
      while (awaited.strips_tabs && next() == '\t') ++at_;
      const View line = text_.substr(at_, end_of_line(text_, at_) - at_);
      at_ = std::min(at_ + line.size() + 1, text_.size());
      if (bytes_of(line) == awaited.end) return;
      awaited.document->body.append(line).push_back('\n');
    }
  }

  /// Empty at an operator.
  Text word() {
    const Budget::Level level(budget_);
    skip_blanks();
    const std::size_t start = at_;
    while (!ends_word()) at_ = end_of_piece(text_, at_, budget_);
    if (at_ > start && next() == '(' && peek(text_, at_ - 1) == '=') at_ = end_of_brackets(text_, at_, budget_);
    return Text(text_.substr(start, at_ - start));
  }

  void await_document(Command& command) {
    AwaitedDocument awaited{std::make_shared<HereDocument>(), "", take(u"-")};
    awaited.end = bytes_of(word());
    awaited.document->expands = std::erase_if(awaited.end, [](char c) { return is_one_of(c, u"'\"\\"); }) == 0;
    command.input = awaited.document;
    awaited_.push_back(std::move(awaited));
  }

  bool take_redirection(Command& command) {
    skip_blanks();
    const std::size_t prefix = is_digit(next()) || sees(u"&>") ? 1 : 0;
    if (!is_one_of(next(prefix), u"<>")) return false;
    const bool is_output = prefix == 0 && next() == '>';
    at_ += prefix;
    if (next(1) == '(') {
      at_ = end_of_brackets(text_, at_ + 1, budget_);
    } else if (!sees(u"<<<") && take(u"<<")) {
      await_document(command);
    } else {
      while (is_one_of(next(), u"<>&|")) ++at_;
      if (Text file = word(); is_output) command.output = std::move(file);
    }
    return true;
  }

  /// Up to one of `ends`, a closing parenthesis or the end of a case's arm.
  Command list(std::initializer_list<View> ends) {
    Command all;
    After after = After::Anything;
    for (skip_lines(); at_ < text_.size(); skip_lines()) {
      if (sees(u")") || sees(u";;") || std::ranges::any_of(ends, [&](View end) { return sees_keyword(end); })) break;
      const std::size_t start = at_;
      all.parts.push_back(pipeline());
      all.parts.back().after = after;
      after = take(u"&&") ? After::Success : take(u"||") ? After::Failure : After::Anything;
      if (after == After::Anything && !sees(u";;") && !take(u";")) take(u"&");
      if (at_ == start) ++at_;
    }
    return all;
  }
  Command list_until(View end) {
    Command all = list({end});
    take_keyword(end);
    return all;
  }

  Command pipeline() {
    Command all{.is_negated = take_keyword(u"!")};
    for (;;) {
      all.parts.push_back(command());
      while (take_redirection(all.parts.back())) continue;
      if (sees(u"||") || !(take(u"|&") || take(u"|"))) return all;
      skip_lines();
    }
  }

  Command command() {
    const Budget::Level level(budget_);
    if (take_keyword(u"if")) return conditional();
    if (take_keyword(u"case")) return selection();
    if (take_keyword(u"for")) return iteration();
    if (const bool until = take_keyword(u"until"); until || take_keyword(u"while")) {
      Command loop{.kind = Kind::While};
      loop.parts.push_back(list_until(u"do"));
      loop.parts.back().is_negated = until;
      loop.parts.push_back(list_until(u"done"));
      return loop;
    }
    if (take_keyword(u"function")) return function(word());
    if (take_keyword(u"{")) return list_until(u"}");
    if (take_keyword(u"[[")) return test();
    if (sees(u"((")) return {.kind = Kind::Arithmetic, .words = {bracketed()}};
    if (!take(u"(")) return simple();
    Command subshell = list({});
    subshell.kind = Kind::Subshell;
    take(u")");
    return subshell;
  }

  Text bracketed() {
    const std::size_t start = std::exchange(at_, end_of_brackets(text_, at_, budget_));
    return Text(text_.substr(start, at_ - start));
  }

  Command simple() {
    Command found{.kind = Kind::Simple};
    for (;;) {
      if (take_redirection(found)) continue;
      Text another = word();
      if (another.empty()) break;
      found.words.push_back(std::move(another));
    }
    return found.words.size() == 1 && sees(u"()") ? function(found.words.front()) : std::move(found);
  }

  Command function(const Text& name) {
    take(u"()");
    skip_lines();
    Command definition{.kind = Kind::Function, .words = {name}};
    definition.parts.push_back(command());
    return definition;
  }

  /// Between double brackets, operators are words too.
  Command test() {
    Command found{.kind = Kind::Simple, .words = {u"[["}};
    for (skip_lines(); at_ < text_.size() && !take_keyword(u"]]"); skip_lines()) {
      Text another = word();
      if (another.empty()) {
        another = text_.substr(at_, sees(u"&&") || sees(u"||") ? 2 : 1);
        at_ += another.size();
      }
      found.words.push_back(std::move(another));
    }
    return found;
  }

  Command conditional() {
    Command found{.kind = Kind::If};
    do {
      found.parts.push_back(list_until(u"then"));
      found.parts.push_back(list({u"elif", u"else", u"fi"}));
    } while (take_keyword(u"elif"));
    if (take_keyword(u"else")) found.parts.push_back(list({u"fi"}));
    take_keyword(u"fi");
    return found;
  }

  Command selection() {
    Command found{.kind = Kind::Case, .words = {word()}};
    skip_lines();
    take_keyword(u"in");
    for (skip_lines(); at_ < text_.size() && !take_keyword(u"esac"); skip_lines()) {
      take(u"(");
      std::vector<Text> patterns{word()};
      while (take(u"|")) patterns.push_back(word());
      if (!take(u")")) break;
      found.parts.push_back(list({u"esac"}));
      found.parts.back().words = std::move(patterns);
      take(u";;");
    }
    return found;
  }

  Command iteration() {
    Command found{.kind = Kind::For, .words = {word()}};
    if (sees(u"((")) {
      const Text header = bracketed();
      const View counter = View(header).substr(std::min(header.find_first_not_of(u"( "), header.size()));
      found.words = {Text(counter.substr(0, name_length(counter))), marked(header, kUnknown)};
    } else if (take_keyword(u"in")) {
      for (Text value = word(); !value.empty(); value = word()) found.words.push_back(std::move(value));
    } else {
      found.words.emplace_back(u"\"$@\"");
    }
    list_until(u"do");
    found.parts.push_back(list_until(u"done"));
    return found;
  }

  View text_;
  Budget& budget_;
  std::size_t at_ = 0;
  std::vector<AwaitedDocument> awaited_;
};

}  // namespace

Command parse(View script, Budget& budget) { return Parser(script, budget).script(); }

std::vector<Text> elements_of(View list, Budget& budget) { return Parser(list, budget).elements(); }

std::size_t end_of_piece(View text, std::size_t at, Budget& budget) {
  budget.spend(1);
  const char16_t first = peek(text, at);
  if (first == '\\') return std::min(at + 2, text.size());
  if (first == '$' && is_one_of(peek(text, at + 1), u"({")) return end_of_brackets(text, at + 1, budget);
  if (!is_one_of(first, u"'\"`")) return at + 1;
  for (++at; at < text.size() && peek(text, at) != first;) {
    const View nested = first == '"' ? u"\\$`" : first == '`' ? u"\\" : u"";
    budget.spend(1);
    at = is_one_of(peek(text, at), nested) ? end_of_piece(text, at, budget) : at + 1;
  }
  return std::min(at + 1, text.size());
}

}  // namespace caravan::launch::shell
