#include "launch/shell/conditions.h"

#include <array>
#include <charconv>
#include <cmath>

namespace caravan::launch::shell {
namespace {

using Number = std::optional<std::int64_t>;

Number whole_number(std::string_view digits) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return error == std::errc() && end == digits.data() + digits.size() ? Number(number) : std::nullopt;
}

Number apply(std::string_view sign, std::int64_t a, std::int64_t b) {
  if (sign == "||") return a != 0 || b != 0;
  if (sign == "&&") return a != 0 && b != 0;
  if (sign == "==" || sign == "-eq") return a == b;
  if (sign == "!=" || sign == "-ne") return a != b;
  if (sign == "<=" || sign == "-le") return a <= b;
  if (sign == ">=" || sign == "-ge") return a >= b;
  if (sign == "<" || sign == "-lt") return a < b;
  if (sign == ">" || sign == "-gt") return a > b;
  if (sign == "/" || sign == "%") return b <= 0 ? std::nullopt : Number(sign == "/" ? a / b : a % b);
  const auto x = static_cast<double>(a);
  const auto y = static_cast<double>(b);
  const double result = sign == "+"    ? x + y
                        : sign == "-"  ? x - y
                        : sign == "*"  ? x * y
                        : sign == "**" ? std::pow(x, y)
                        : sign == "<<" ? x * std::exp2(y)
                        : sign == ">>" ? std::floor(x / std::exp2(y))
                                       : NAN;
  constexpr double kLargestExact = 9e15;
  return std::abs(result) < kLargestExact ? Number(std::llround(result)) : std::nullopt;
}

class Calculator {
 public:
  Calculator(std::string_view text, const std::function<Text(View)>& variable, Budget& budget)
      : rest_(text), variable_(variable), budget_(budget) {}

  Number all() {
    const Number value = choice();
    return take("") && rest_.empty() ? value : std::nullopt;
  }

 private:
  struct Operator {
    std::string_view sign;
    int precedence;
  };
  /// A sign stands before those that it starts with.
  static constexpr std::array<Operator, 16> kOperators{{{"||", 1},
                                                        {"&&", 2},
                                                        {"==", 3},
                                                        {"!=", 3},
                                                        {"<<", 5},
                                                        {">>", 5},
                                                        {"<=", 4},
                                                        {">=", 4},
                                                        {"<", 4},
                                                        {">", 4},
                                                        {"+", 6},
                                                        {"-", 6},
                                                        {"**", 8},
                                                        {"*", 7},
                                                        {"/", 7},
                                                        {"%", 7}}};

  bool sees(std::string_view sign) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    return rest_.starts_with(sign);
  }
  bool take(std::string_view sign) {
    if (!sees(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  Number choice() {
    const Budget::Level level(budget_);
    const Number condition = operations(1);
    if (!condition || !take("?")) return condition;
    const Number first = choice();
    const Number second = take(":") ? choice() : std::nullopt;
    return *condition != 0 ? first : second;
  }

  Number operations(int least_precedence) {
    Number value = operand();
    while (value) {
      const auto* const next = std::ranges::find_if(kOperators, [&](const Operator& one) { return sees(one.sign); });
      if (next == kOperators.end() || next->precedence < least_precedence) break;
      take(next->sign);
      const Number right = operations(next->precedence + 1);
      value = right ? apply(next->sign, *value, *right) : std::nullopt;
    }
    return value;
  }

  Number operand() {
    const Budget::Level level(budget_);
    if (take("(")) {
      const Number value = choice();
      return take(")") ? value : std::nullopt;
    }
    if (const bool is_minus = take("-"); is_minus || take("!")) {
      const Number value = operand();
      return value ? apply(is_minus ? "-" : "==", 0, *value) : value;
    }
    const auto is_in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, is_in_word));
    rest_.remove_prefix(word.size());
    if (word.empty() || is_digit(word.front())) return whole_number(word);
    const std::optional<std::string> value = certain(variable_(text_of(word)));
    return value ? whole_number(*value) : std::nullopt;
  }

  std::string_view rest_;
  const std::function<Text(View)>& variable_;
  Budget& budget_;
};

Truth is_empty(const TestWord& word) {
  if (word.is_unset || word.text.empty()) return true;
  const auto is_certain = [](char16_t c) { return (c & (kUnknown | kConditional)) == 0; };
  return std::ranges::any_of(word.text, is_certain) ? Truth(false) : std::nullopt;
}

Truth compare(View left, const std::string& sign, View right, bool has_patterns, Budget& budget) {
  const std::optional<std::string> a = certain(left);
  const std::optional<std::string> b = certain(right);
  if (!a || !b) return std::nullopt;
  if (sign == "=" || sign == "==" || sign == "!=") {
    const Truth is_same = has_patterns ? matches(left, right, budget) : *a == *b;
    return sign == "!=" ? negation(is_same) : is_same;
  }
  const Number x = whole_number(*a);
  const Number y = whole_number(*b);
  const Number result = x && y && sign.size() == 3 ? apply(sign, *x, *y) : std::nullopt;
  return result ? Truth(*result != 0) : std::nullopt;
}

/// The place of the first of two operators outside parentheses, or else the end.
std::size_t find_operator(std::span<const TestWord> words, std::string_view one, std::string_view other) {
  int depth = 0;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string word = bytes_of(View(words[at].text).substr(0, 3));
    depth += word == "(" ? 1 : word == ")" ? -1 : 0;
    if (depth == 0 && at > 0 && (word == one || word == other)) return at;
  }
  return words.size();
}

}  // namespace

Number calculate(View expression, const std::function<Text(View)>& variable, Budget& budget) {
  const std::optional<std::string> text = certain(expression);
  return text ? Calculator(*text, variable, budget).all() : std::nullopt;
}

Truth matches(View text, View pattern, Budget& budget) {
  const auto is_wildcard = [&](std::size_t at, char16_t c) {
    return at < pattern.size() && pattern[at] == (c | kUnquoted);
  };
  if (pattern.size() == 1 && is_wildcard(0, '*')) return true;
  if (!certain(text) || !certain(pattern) || is_one_of('[' | kUnquoted, pattern)) return std::nullopt;
  std::size_t at = 0;
  // Where to go on from if the last star must take one more byte.
  std::size_t after_star = View::npos;
  std::size_t star_end = 0;
  for (std::size_t read = 0; read < text.size(); budget.spend(1)) {
    if (is_wildcard(at, '*')) {
      after_star = ++at;
      star_end = read;
    } else if (at < pattern.size() && (is_wildcard(at, '?') || peek(pattern, at) == peek(text, read))) {
      ++at;
      ++read;
    } else if (after_star == View::npos) {
      return false;
    } else {
      at = after_star;
      read = ++star_end;
    }
  }
  while (is_wildcard(at, '*')) ++at;
  return at == pattern.size();
}

Truth decide(std::span<const TestWord> words, bool has_patterns, Budget& budget) {
  const Budget::Level level(budget);
  budget.spend(words.size());
  if (words.empty()) return false;
  const auto part = [&](std::span<const TestWord> some) { return decide(some, has_patterns, budget); };
  if (const std::size_t at = find_operator(words, "||", "-o"); at < words.size())
    return either(part(words.first(at)), part(words.subspan(at + 1)));
  if (const std::size_t at = find_operator(words, "&&", "-a"); at < words.size())
    return both(part(words.first(at)), part(words.subspan(at + 1)));
  if (words.size() == 1) return negation(is_empty(words[0]));
  const std::string first = bytes_of(words[0].text);
  if (first == "!") return negation(part(words.subspan(1)));
  if (first == "(") return part(words.subspan(1, words.size() - 2));
  if (words.size() == 2 && first == "-z") return is_empty(words[1]);
  if (words.size() == 2 && first == "-n") return negation(is_empty(words[1]));
  if (words.size() != 3) return std::nullopt;
  return compare(words[0].text, bytes_of(words[1].text), words[2].text, has_patterns, budget);
}

}  // namespace caravan::launch::shell
