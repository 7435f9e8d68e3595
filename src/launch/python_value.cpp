#include "launch/python_value.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "base/spelling.h"

namespace caravan::launch {
namespace python {
namespace {

using Kind = PythonValue::Kind;

PythonValue arithmetic(std::string_view sign, double a, double b) {
  const std::pair<std::string_view, double> numbers[] = {{"+", a + b},
                                                         {"-", a - b},
                                                         {"*", a * b},
                                                         {"/", a / b},
                                                         {"**", std::pow(a, b)},
                                                         {"//", std::floor(a / b)},
                                                         {"<<", a * std::exp2(b)},
                                                         {">>", std::floor(a / std::exp2(b))},
                                                         {"%", a - b * std::floor(a / b)}};
  for (const auto& [name, result] : numbers) {
    if (name == sign) return made(Kind::Number, result);
  }
  const std::pair<std::string_view, bool> truths[] = {{"<", a < b}, {">", a > b}, {"<=", a <= b}, {">=", a >= b}};
  for (const auto& [name, result] : truths) {
    if (name == sign) return made(Kind::Boolean, result ? 1.0 : 0.0);
  }
  return {};
}

std::optional<PythonValue> result_of(std::string_view sign, std::vector<PythonValue>& operands) {
  PythonValue& a = operands.front();
  PythonValue& b = operands.back();
  if (is_among(sign, {"if", "and", "or", "not"})) {
    const std::optional<bool> holds = truth_of(sign == "if" ? operands.at(1) : a);
    if (!holds) return std::nullopt;
    if (sign == "not") return made(Kind::Boolean, *holds ? 0.0 : 1.0);
    return std::move(*holds == (sign != "and") ? a : b);
  }
  if (!a.is_literal() || !b.is_literal()) return std::nullopt;
  const auto is_number = [](const PythonValue& v) { return v.kind == Kind::Number || v.kind == Kind::Boolean; };
  if (is_among(sign, {"==", "!=", "is", "is not"}) && b.kind != Kind::List && b.kind != Kind::Dict) {
    const bool same = (a.kind == b.kind || (is_number(a) && is_number(b))) && a.number == b.number && a.text == b.text;
    return made(Kind::Boolean, same == (sign == "==" || sign == "is") ? 1.0 : 0.0);
  }
  if (is_number(a) && is_number(b)) return arithmetic(sign, operands.size() == 1 ? 0 : a.number, b.number);
  if (sign != "+" || operands.size() == 1 || a.kind != b.kind || a.kind == Kind::Dict) return PythonValue{};
  a.text += b.text;
  std::ranges::move(b.items, std::back_inserter(a.items));
  return std::move(a);
}

}  // namespace

PythonValue made(Kind kind, std::string text, std::vector<PythonValue> items) {
  PythonValue value;
  value.kind = kind;
  value.text = std::move(text);
  value.items = std::move(items);
  return value;
}

PythonValue made(Kind kind, double number) {
  PythonValue value = made(std::isfinite(number) ? kind : Kind::Unknown);
  value.number = number;
  return value;
}

PythonValue joined(Kind kind, std::string_view text, PythonValue left, PythonValue right) {
  PythonValue value = made(kind, std::string(text));
  value.items.push_back(std::move(left));
  value.items.push_back(std::move(right));
  return value;
}

std::optional<bool> truth_of(const PythonValue& value) {
  if (!value.is_literal()) return std::nullopt;
  return value.number != 0 || !value.text.empty() || !value.items.empty() || !value.keywords.empty();
}

}  // namespace python

bool PythonValue::is_literal() const {
  return kind >= Kind::None && kind <= Kind::Dict && std::ranges::all_of(items, &PythonValue::is_literal) &&
         std::ranges::all_of(keywords, &PythonValue::is_literal);
}

const PythonValue* PythonValue::keyword(std::string_view name) const {
  const auto found = std::ranges::find(keywords.rbegin(), keywords.rend(), name, &PythonValue::key);
  return found == keywords.rend() ? nullptr : &*found;
}

std::string_view PythonValue::last_name() const { return std::string_view(text).substr(text.rfind('.') + 1); }

PythonValue folded(PythonValue value) {
  if (value.kind != PythonValue::Kind::Operation || value.text == "spread") return value;
  std::optional<PythonValue> result = python::result_of(value.text, value.items);
  if (!result) return value;
  result->source = std::move(value.source);
  result->key = std::move(value.key);
  return std::move(*result);
}

}  // namespace caravan::launch
