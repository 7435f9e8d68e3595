#include "launch/trl/bindings.h"

#include <algorithm>

#include "base/error.h"
#include "base/spelling.h"
#include "base/text.h"

namespace caravan::launch::trl {
namespace {

using Kind = PythonValue::Kind;
using Place = Bindings::Place;

constexpr int kDeepest = 24;

/// Splits `a.b` and `a["b"]` into "a" and "b". The second is empty for any other name.
std::pair<std::string_view, std::string_view> owner_and_member(std::string_view name) {
  const std::size_t mark = name.find_first_of(".[");
  if (mark == std::string_view::npos) return {name, ""};
  std::string_view member = name.substr(mark + 1);
  if (name[mark] == '[') member = member.size() > 3 ? member.substr(1, member.size() - 3) : "";
  return {name.substr(0, mark), member};
}

PythonValue switch_value(bool is_on) { return {.kind = Kind::Boolean, .number = is_on ? 1.0 : 0.0}; }

}  // namespace

Bindings::Bindings(const PythonSource& source, NamedValues options) : source_(source), options_(std::move(options)) {
  for (const PythonStatement& statement : source.statements) gather({&statement.value, nullptr, &statement});
  for (const PythonFunction& function : source.functions) {
    for (const PythonStatement& statement : function.statements) gather({&statement.value, &function, &statement});
  }
}

void Bindings::gather(const Place& place) {
  if (place.value->kind == Kind::Call) calls_.push_back(place);
  for (const PythonValue& item : place.value->items) gather(place.at(item));
  for (const PythonValue& keyword : place.value->keywords) gather(place.at(keyword));
}

const std::vector<PythonStatement>& Bindings::statements_of(const PythonFunction* function) const {
  return function == nullptr ? source_.statements : function->statements;
}

void Bindings::spend(std::size_t steps) {
  constexpr std::size_t kMostSteps = 5'000'000;
  steps_ += steps;
  if (steps_ > kMostSteps) throw InputError("{} takes too much work to follow", quote(options_.source()));
}

std::string_view Bindings::callee(const Place& call) const {
  const auto imported = source_.imports.find(call.value->text);
  const std::string_view name = imported == source_.imports.end() ? call.value->text : imported->second;
  return name.substr(name.rfind('.') + 1);
}

std::vector<Place> Bindings::calls_of(std::string_view name) {
  spend(calls_.size());
  std::vector<Place> found;
  std::ranges::copy_if(calls_, std::back_inserter(found), [&](const Place& call) { return call.value->text == name; });
  return found;
}

Place Bindings::kept(PythonValue value, const Place& place) {
  spend(sizeof(value) / 8 + value.text.size() / 8);
  return place.at(made_.emplace_back(std::move(value)));
}

Place Bindings::variable(std::string_view name, const Place& use) {
  for (const PythonFunction* const scope : {use.function, static_cast<const PythonFunction*>(nullptr)}) {
    spend(statements_of(scope).size());
    const PythonStatement* last = nullptr;
    for (const PythonStatement& statement : statements_of(scope)) {
      if (&statement == use.statement) break;
      if (statement.kind == PythonStatement::Kind::Assignment && statement.target == name) last = &statement;
    }
    if (last != nullptr) return last->is_conditional ? Place() : Place{&last->value, scope, last};
    if (scope == nullptr) break;
    const auto found = std::ranges::find(scope->parameters, name, &PythonValue::key);
    if (found != scope->parameters.end()) return parameter(*scope, found - scope->parameters.begin());
  }
  return {};
}

Place Bindings::parameter(const PythonFunction& function, std::size_t index) {
  const PythonValue& by_default = function.parameters[index];
  const std::vector<Place> calls = calls_of(function.name);
  if (calls.size() > 1) return {};
  if (!calls.empty()) {
    const PythonValue& call = *calls.front().value;
    if (const PythonValue* const passed = call.keyword(by_default.key)) return calls.front().at(*passed);
    if (index < call.items.size()) return calls.front().at(call.items[index]);
    if (call.keyword("**") != nullptr) return {};
  }
  return {&by_default};
}

Place Bindings::option(std::string_view name) {
  spend(calls_.size());
  for (const Place& call : calls_) {
    if (callee(call) != "add_argument") continue;
    const auto flag =
        std::ranges::find_if(call.value->items, [](const PythonValue& item) { return item.text.starts_with("--"); });
    if (flag == call.value->items.end()) continue;
    std::string own = flag->text.substr(2);
    std::ranges::replace(own, '-', '_');
    const PythonValue* const destination = call.value->keyword("dest");
    if (name != (destination == nullptr ? own : destination->text)) continue;
    if (options_.is_unknown(own)) return {};
    const PythonValue* const action = call.value->keyword("action");
    if (action != nullptr && is_among(action->text, {"store_true", "store_false"}))
      return kept(switch_value(options_.has(own) == (action->text == "store_true")), call);
    if (const auto typed = options_.text(own)) {
      const PythonValue* const type = call.value->keyword("type");
      const bool is_number = type != nullptr && is_among(type->text, {"int", "float"});
      return kept({.kind = is_number ? Kind::Number : Kind::Text,
                   .text = *typed,
                   .number = is_number ? *options_.number(own) : 0},
                  call);
    }
    const PythonValue* const by_default = call.value->keyword("default");
    if (by_default != nullptr) return call.at(*by_default);
    return call.value->keyword("required") != nullptr ? Place() : kept({.kind = Kind::None}, call);
  }
  return {};
}

Place Bindings::member(const Place& owner, std::string_view name, int depth) {
  const Kind kind = owner.value->kind;
  if (kind != Kind::Call && kind != Kind::Dict) return {};
  const std::vector<Keyword> all = keywords(owner, depth);
  const auto found =
      std::find_if(all.rbegin(), all.rend(), [&](const Keyword& each) { return each.key == name || each.key == "**"; });
  if (found != all.rend()) return found->is_sure && found->key == name ? found->place : Place();
  if (kind == Kind::Dict) return {};
  if (callee(owner) == "parse_args") return option(name);
  const PythonFunction* const own_class = source_.function(owner.value->text);
  return own_class == nullptr || !owner.value->items.empty() ? Place() : variable(name, {nullptr, own_class});
}

/// Of a function that returns at only one place.
Place Bindings::result(const Place& call, int depth) {
  const PythonValue& value = *call.value;
  if (value.text == "int" && value.items.size() == 1) {
    const Place inner = followed(call.at(value.items.front()), depth);
    return inner.value->kind == Kind::Number ? inner : Place();
  }
  spend(source_.functions.size());
  const PythonFunction* const function = source_.function(value.text);
  if (function == nullptr) return {};
  spend(function->statements.size());
  const auto& statements = function->statements;
  if (std::ranges::count(statements, PythonStatement::Kind::Return, &PythonStatement::kind) != 1) return {};
  const PythonStatement& last = *std::ranges::find(statements, PythonStatement::Kind::Return, &PythonStatement::kind);
  return last.is_conditional ? Place() : Place{&last.value, function, &last};
}

Place Bindings::followed(Place place, int depth) {
  spend(1);
  if (++depth > kDeepest) return place;
  const PythonValue& value = *place.value;
  Place next;
  if (value.kind == Kind::Name) {
    const auto [name, part] = owner_and_member(value.text);
    next = variable(name, place);
    if (next.value != nullptr && name != value.text) next = member(followed(next, depth), part, depth);
  } else if (value.kind == Kind::Call) {
    next = result(place, depth);
  } else if (value.kind == Kind::Operation) {
    PythonValue operation{.kind = Kind::Operation, .source = value.source, .text = value.text};
    std::vector<Place> operands;
    for (const PythonValue& item : value.items) {
      const PythonValue& operand = *operands.emplace_back(followed(place.at(item), depth)).value;
      // Only scalars fold. Any other operand is numbered, to tell which one `if` or `or` has chosen.
      const bool is_scalar = operand.is_literal() && operand.kind != Kind::List && operand.kind != Kind::Dict;
      operation.items.push_back(is_scalar ? operand : PythonValue{.number = static_cast<double>(operands.size())});
    }
    if (value.text == "or" && operands.front().value->kind == Kind::Call &&
        callee(operands.front()).ends_with("Config"))
      return operands.front();
    PythonValue outcome = folded(std::move(operation));
    if (outcome.kind == Kind::Unknown && outcome.number >= 1)
      return operands.at(static_cast<std::size_t>(outcome.number) - 1);
    return outcome.is_literal() ? kept(std::move(outcome), place) : place;
  }
  return next.value == nullptr ? place : followed(next, depth);
}

std::vector<Bindings::Keyword> Bindings::keywords(const Place& place, int depth) {
  std::vector<Keyword> all;
  spend(place.value->keywords.size() + 1);
  for (const PythonValue& keyword : place.value->keywords) {
    if (keyword.key != "**" || depth >= kDeepest) {
      all.push_back({keyword.key, place.at(keyword)});
    } else if (const Place spread = followed(place.at(keyword), depth); spread.value->kind == Kind::Dict) {
      std::ranges::move(keywords(spread, depth + 1), std::back_inserter(all));
    } else if (place.function != nullptr && !place.function->parameters.empty() &&
               spread.value == &place.function->parameters.back()) {
      // The function's own `**` takes what its callers pass under other names.
      for (const Place& call : calls_of(place.function->name)) {
        for (Keyword& passed : keywords(call, depth + 1)) {
          if (std::ranges::count(place.function->parameters, passed.key, &PythonValue::key) == 0)
            all.push_back(std::move(passed));
        }
      }
    } else {
      all.push_back({keyword.key, place.at(keyword)});
    }
  }
  if (place.statement == nullptr || place.value != &place.statement->value || place.statement->target.empty())
    return all;
  const std::vector<PythonStatement>& statements = statements_of(place.function);
  spend(statements.size());
  for (const PythonStatement* later = place.statement + 1; later != statements.data() + statements.size(); ++later) {
    const auto [name, part] = owner_and_member(later->target);
    if (name == place.statement->target && !part.empty())
      all.push_back({std::string(part), {&later->value, place.function, later}, !later->is_conditional});
  }
  return all;
}

Place Bindings::argument(const Place& call, std::string_view key, std::optional<std::size_t> position) {
  Place found;
  if (position && *position < call.value->items.size()) found = call.at(call.value->items[*position]);
  for (const Keyword& keyword : keywords(call)) {
    if (keyword.key == key) found = keyword.place;
  }
  return found;
}

}  // namespace caravan::launch::trl
