#include "launch/torchtitan/config_module.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>
#include <set>

#include "base/error.h"
#include "base/spelling.h"
#include "base/text.h"
#include "launch/torchtitan/flavors.h"

namespace caravan::launch::torchtitan {
namespace {

using Kind = PythonValue::Kind;

constexpr int kDeepest = 100;
/// For all the work on one file, with a step to about 100 bytes.
constexpr std::size_t kMostSteps = 500'000;
/// Ends the key of a field that may or may not be set.
constexpr std::string_view kPerhaps = " (under a condition)";

/// A value that several names may share, as in Python.
struct Object {
  /// Without its items and keywords.
  PythonValue value;
  std::vector<Object*> items;
  std::map<std::string, Object*, std::less<>> fields;
  /// A field that was reached before it was set, and so holds torchtitan's default.
  bool is_default = false;

  Object* field(std::string_view name) const {
    const auto found = fields.find(name);
    return found == fields.end() ? nullptr : found->second;
  }
  bool is_scalar() const { return value.kind >= Kind::None && value.kind <= Kind::Text; }
};

struct Scope {
  const PythonSource* source = nullptr;
  std::map<std::string, Object*, std::less<>> names;
};

bool is_config(const Object& object) {
  const PythonValue& value = object.value;
  return value.kind == Kind::Call &&
         (class_of(value).ends_with("Trainer") || object.field("training") != nullptr ||
          object.field("parallelism") != nullptr || value.text.starts_with("torchtitan_recipes.") ||
          value.text.find(".config_registry.") != std::string::npos) &&
         !is_among(class_of(value), {"build_model_config", "model_registry"});
}

/// Follows a module's assignments and calls, as far as they can be told without running it.
class Evaluator {
 public:
  Evaluator(const std::string& path, const PythonSource& source) : path_(path), globals_{&source} {
    run(source.statements, globals_, 0);
  }

  const Object& result_of(const PythonFunction& function) { return *enter(*globals_.source, function, *make({}), 0); }

  bool has_called(const PythonFunction& function) const { return called_.contains(&function); }

  Options options_of(const Object& config) {
    Options options;
    options.add(std::string(kWholeConfig), config.value, config.value.source);
    add_fields(config, "", options, 0);
    for (const auto& [target, value] : edits_) {
      options.add("each." + target.substr(target.rfind('.') + 1), as_value(*value, 0),
                  target + " = " + value->value.source);
    }
    return options;
  }

 private:
  void spend(std::size_t bytes, int depth) {
    steps_ += 1 + bytes / 100;
    if (steps_ > kMostSteps || depth > kDeepest)
      throw InputError("{} is too involved to be read without running it", quote(path_));
  }

  Object* make(const PythonValue& value) {
    spend(value.text.size() + value.source.size(), 0);
    return &objects_.emplace_back(Object{{value.kind, value.source, value.text, value.number}});
  }
  Object* unknown(const std::string& source) { return make({Kind::Unknown, source}); }
  Object* copy(const Object& object, int levels) {
    Object* const twin = make(object.value);
    spend(100 * (object.items.size() + object.fields.size()), 0);
    *twin = object;
    if (levels == 0) return twin;
    for (Object*& item : twin->items) item = copy(*item, levels - 1);
    for (auto& [key, field] : twin->fields) field = copy(*field, levels - 1);
    return twin;
  }

  void set(Object& owner, const std::string& key, Object* value, const std::string& source) {
    owner.fields[key] = value->is_default && value->fields.empty() ? unknown(source) : value;
  }

  Object* variable(std::string_view name, const Scope& scope) const {
    for (const Scope* const each : {&scope, &globals_}) {
      const auto found = each->names.find(name);
      if (found != each->names.end() && each->source == scope.source) return found->second;
    }
    return nullptr;
  }

  /// One item, if `name` ends in its index.
  static Object* indexed(Object* list, std::string_view name) {
    const std::size_t open = name.find('[');
    if (list == nullptr || open == std::string_view::npos) return list;
    const std::string index(name.substr(open + 1));
    char* end = nullptr;
    const std::int64_t at = std::strtoll(index.c_str(), &end, 10);
    const std::int64_t size = std::ssize(list->items);
    const bool is_there = list->value.kind == Kind::List && std::string_view(end) == "]" && at >= -size && at < size;
    return is_there ? list->items[(at + size) % size] : nullptr;
  }

  /// Null for a name that is none of the module's variables, or that leads through a value that is not known.
  Object* look_up(std::string_view dotted, const Scope& scope) {
    const std::vector<std::string_view> parts = split(dotted, '.');
    const auto bare = [](std::string_view part) { return part.substr(0, part.find('[')); };
    Object* object = parts.empty() ? nullptr : indexed(variable(bare(parts[0]), scope), parts[0]);
    for (std::size_t i = 1; i < parts.size() && object != nullptr; ++i) {
      if (object->value.kind != Kind::Call && !object->is_default) return nullptr;
      Object* next = indexed(object->field(bare(parts[i])), parts[i]);
      if (next == nullptr) next = object->field(parts[i]);
      if (next == nullptr) {
        next = object->fields[std::string(parts[i])] = unknown(std::string(dotted));
        next->is_default = true;
      }
      object = next;
    }
    return object;
  }

  Object* evaluate(const PythonValue& value, Scope& scope, int depth) {
    spend(0, depth);
    if (value.kind == Kind::Name) {
      Object* const found = look_up(value.text, scope);
      return found != nullptr ? found : make(value);
    }
    if (value.kind == Kind::Unknown) return converted(value, scope, depth);
    Object* const object = make(value);
    for (const PythonValue& item : value.items) object->items.push_back(evaluate(item, scope, depth + 1));
    for (const PythonValue& keyword : value.keywords) {
      Object* const given = evaluate(keyword, scope, depth + 1);
      if (keyword.key == "**" && given->value.kind == Kind::Dict) {
        for (const auto& [key, field] : given->fields) set(*object, key, field, keyword.source);
      } else {
        set(*object, keyword.key, given, keyword.source);
      }
    }
    if (value.kind == Kind::Operation) return operate(*object);
    return value.kind == Kind::Call ? call(*object, scope, depth + 1) : object;
  }

  Object* operate(Object& operation) {
    const std::string& sign = operation.value.text;
    Object* const first = operation.items.front();
    Object* const last = operation.items.back();
    if (sign == "spread") return first->value.kind == Kind::Call ? first : &operation;
    // An object stands in as a text: it is true, and is not None.
    const bool takes_objects = is_among(sign, {"if", "or", "is", "is not"});
    PythonValue whole = operation.value;
    for (const Object* const operand : operation.items) {
      const bool stands_in =
          takes_objects && operand->value.kind == Kind::Call && operand->value.text.ends_with("Config");
      whole.items.push_back(stands_in              ? PythonValue{Kind::Text, "", "an object"}
                            : operand->is_scalar() ? operand->value
                                                   : PythonValue{});
    }
    if (sign != "if" && sign != "or") return make(folded(std::move(whole)));
    const PythonValue fails = folded({Kind::Operation, "", "not", 0, {whole.items[sign == "if" ? 1 : 0]}});
    return fails.kind != Kind::Boolean ? unknown(whole.source) : fails.number != 0 ? last : first;
  }

  /// `converter.build().convert(model)`, which is the one chain of methods that configs have.
  Object* converted(const PythonValue& chain, Scope& scope, int depth) {
    const PythonValue* const method = chain.items.empty() ? nullptr : &chain.items.back();
    if (method == nullptr || !method->text.ends_with(".build().convert") || method->items.size() != 1)
      return unknown(chain.source);
    Object* const converter = look_up(method->text.substr(0, method->text.rfind(".build()")), scope);
    Object* const model = evaluate(method->items[0], scope, depth + 1);
    append(*model, "converters", converter != nullptr ? converter : unknown(chain.source));
    return model;
  }

  void append(Object& owner, const std::string& key, Object* item) {
    Object*& list = owner.fields[key];
    if (list == nullptr || list->value.kind != Kind::List) list = make({Kind::List});
    list->items.push_back(item);
  }

  /// `made` holds the arguments, and is the result of a function that is not known.
  Object* call(Object& made, Scope& scope, int depth) {
    std::string& name = made.value.text;
    if (const PythonFunction* const own = scope.source->function(name)) {
      called_.insert(own);
      Object* const result = enter(*scope.source, *own, made, depth);
      return result->value.kind == Kind::Unknown ? &made : result;
    }
    const std::string_view head = std::string_view(name).substr(0, name.find('.'));
    if (const auto imported = scope.source->imports.find(head); imported != scope.source->imports.end())
      name = imported->second + name.substr(head.size());
    if (const std::string recipe = recipe_source(name); !recipe.empty()) {
      const PythonSource& source = recipes_.try_emplace(recipe, read_python(recipe)).first->second;
      return enter(source, source.functions.front(), made, depth);
    }
    const std::string_view function = made.value.last_name();
    if (function == "build_model_config") set_context(made);
    if (made.items.empty()) return &made;
    if (function == "cast") return made.items.back();
    if (is_among(function, {"replace", "copy", "deepcopy"})) {
      Object* const twin = copy(*made.items[0], function == "deepcopy" ? 4 : 0);
      for (const auto& [key, field] : made.fields) twin->fields[key] = field;
      return twin;
    }
    Object* const transforms = made.items.size() == 2 ? made.items[1] : made.field("transforms");
    if (function != "apply_transforms" || transforms == nullptr) return &made;
    Object* const config = copy(*made.items[0], 4);
    if (transforms->value.kind != Kind::List) append(*config, "transforms", transforms);
    if (transforms->value.kind == Kind::List) {
      for (Object* const transform : transforms->items) append(*config, "transforms", transform);
    }
    return config;
  }

  /// Configs take their own length from their model's.
  void set_context(Object& model) {
    const Object* const name = model.items.empty() ? model.field("flavor") : model.items[0];
    const Flavor* const flavor =
        name == nullptr ? nullptr : find_flavor(package_in(model.value.text), name->value.text);
    if (Object* const seq = model.field("seq_len"); seq != nullptr && seq->value.kind != Kind::None) {
      model.fields["max_context_length"] = seq;
    } else if (flavor != nullptr) {
      model.fields["max_context_length"] =
          make({Kind::Number, std::to_string(flavor->context), "", 1.0 * flavor->context});
    }
  }

  Object* enter(const PythonSource& source, const PythonFunction& function, const Object& arguments, int depth) {
    Scope scope{&source};
    for (std::size_t i = 0; i < function.parameters.size(); ++i) {
      const PythonValue& parameter = function.parameters[i];
      Object* const given = i < arguments.items.size() ? arguments.items[i] : arguments.field(parameter.key);
      scope.names[parameter.key] = given != nullptr ? given : evaluate(parameter, scope, depth + 1);
    }
    return run(function.statements, scope, depth + 1);
  }

  Object* run(const std::vector<PythonStatement>& statements, Scope& scope, int depth) {
    Object* earlier_return = nullptr;
    for (const PythonStatement& statement : statements) {
      if (statement.kind == PythonStatement::Kind::Expression) {
        perform(statement, scope, depth);
        continue;
      }
      Object* const value = evaluate(statement.value, scope, depth);
      if (statement.kind == PythonStatement::Kind::Assignment) {
        assign(statement, value, scope);
      } else if (statement.is_conditional) {
        earlier_return = unknown(statement.value.source);
      } else {
        if (earlier_return == nullptr) return value;
        if (value->value.kind != Kind::Call) return earlier_return;
        value->fields["return" + std::string(kPerhaps)] = earlier_return;
        return value;
      }
    }
    return unknown("");
  }

  void assign(const PythonStatement& statement, Object* value, Scope& scope) {
    const std::string& target = statement.target;
    const std::size_t dot = target.rfind('.', target.ends_with(']') ? target.rfind('[') : std::string::npos);
    const std::string variable_name = target.substr(0, target.find_first_of(".["));
    Object* const before = variable(variable_name, scope);
    if (variable_name == target) {
      // `if x is None: x = ...` is how a parameter gets its default.
      const bool is_sure = !statement.is_conditional || (before != nullptr && before->value.kind == Kind::None);
      scope.names[target] = is_sure ? value : unknown(statement.value.source + std::string(kPerhaps));
    } else if (before != nullptr && dot == std::string::npos) {
      const bool is_entry =
          target.ends_with("\"]") && target[variable_name.size() + 1] == '"' && !statement.is_conditional;
      const std::string key =
          is_entry ? target.substr(variable_name.size() + 2, target.size() - variable_name.size() - 4) : target;
      set(*before, key, value, statement.value.source);
    } else if (before != nullptr) {
      Object* const owner = look_up(target.substr(0, dot), scope);
      if (owner == nullptr || (owner->value.kind != Kind::Call && !owner->is_default)) {
        edits_.emplace_back(target, value);
      } else {
        set(*owner, target.substr(dot + 1) + std::string(statement.is_conditional ? kPerhaps : ""), value,
            statement.value.source);
      }
    }
  }

  /// A call that is made for its effect.
  void perform(const PythonStatement& statement, Scope& scope, int depth) {
    const PythonValue& call = statement.value;
    if (call.kind != Kind::Call) return;
    const bool is_own = scope.source->function(call.text) != nullptr;
    const std::size_t dot = call.text.rfind('.');
    if (is_own && !statement.is_conditional) {
      evaluate(call, scope, depth);
    } else if (Object* const list = dot == std::string::npos ? nullptr : look_up(call.text.substr(0, dot), scope)) {
      if (is_among(call.last_name(), {"__post_init__", "maybe_log"})) return;
      const bool appends = call.last_name() == "append" && call.items.size() == 1 && !statement.is_conditional;
      if (list->value.kind == Kind::List) {
        list->items.push_back(appends ? evaluate(call.items[0], scope, depth) : unknown(call.source));
      } else {
        list->fields[std::string(call.last_name())] = unknown(call.source);
      }
    } else if (!is_among(call.last_name(), {"print", "pprint", "info", "debug", "warning"})) {
      // It may change whatever it is given.
      for (const auto* const given : {&call.items, &call.keywords}) {
        for (const PythonValue& argument : *given) {
          Object* const object = argument.kind == Kind::Name ? look_up(argument.text, scope) : nullptr;
          if (object != nullptr && object->value.kind == Kind::Call)
            object->fields["call " + call.text] = unknown(call.source);
        }
      }
    }
  }

  PythonValue as_value(const Object& object, int depth) {
    spend(object.value.text.size() + object.value.source.size(), depth);
    PythonValue value = object.value;
    for (const Object* const item : object.items) value.items.push_back(as_value(*item, depth + 1));
    if (value.kind != Kind::Dict) return value;
    for (const auto& [key, field] : object.fields) value.keywords.emplace_back(as_value(*field, depth + 1)).key = key;
    return value;
  }

  void add_option(const Object& object, const std::string& path, Options& options, int depth) {
    spend(path.size(), depth);
    if (!object.is_default) options.add(path, as_value(object, depth), path + " = " + object.value.source);
    if (object.value.kind != Kind::Dict) add_fields(object, path + '.', options, depth + 1);
    if (object.value.kind != Kind::List) return;
    for (const Object* const item : object.items) {
      if (item->is_scalar() || item->value.kind == Kind::List) continue;
      add_option(*item, fmt::format("{}.{}", path, item->value.kind == Kind::Call ? class_of(item->value) : "item"),
                 options, depth + 1);
    }
  }

  void add_fields(const Object& object, const std::string& prefix, Options& options, int depth) {
    for (const auto& [key, field] : object.fields) add_option(*field, prefix + key, options, depth);
  }

  const std::string& path_;
  std::deque<Object> objects_;
  Scope globals_;
  /// By their text.
  std::map<std::string, PythonSource> recipes_;
  /// Assignments to attributes of what is not known.
  std::vector<std::pair<std::string, const Object*>> edits_;
  std::size_t steps_ = 0;
  std::set<const PythonFunction*> called_;
};

}  // namespace

std::optional<Options> read_config_module(const std::string& path, std::string_view text) {
  if (text.find("torchtitan") == std::string_view::npos) return std::nullopt;
  const PythonSource source = read_python(text);
  if (std::ranges::none_of(source.imports, [](const auto& entry) { return entry.second.starts_with("torchtitan"); }))
    return std::nullopt;

  Evaluator evaluator(path, source);
  std::vector<const PythonFunction*> candidates;
  for (const PythonFunction& function : source.functions) {
    const bool needs_arguments = std::ranges::any_of(function.parameters, &std::string::empty, &PythonValue::source);
    if (!needs_arguments && !function.name.starts_with('_') && is_config(evaluator.result_of(function)))
      candidates.push_back(&function);
  }
  if (candidates.empty()) {
    throw InputError(
        "{} imports torchtitan, but none of its functions returns a Trainer.Config without being given arguments",
        quote(path));
  }
  const auto is_plan = [](const PythonFunction* function) { return function->name == "plan"; };
  const bool has_plan = std::ranges::any_of(candidates, is_plan);
  const PythonFunction* const chosen = has_plan ? *std::ranges::find_if(candidates, is_plan) : candidates.back();
  // Afresh, since the others may have changed what they share.
  Evaluator fresh(path, source);
  Options options = fresh.options_of(fresh.result_of(*chosen));
  for (const PythonFunction* const other : candidates) {
    if (!has_plan && other != chosen && !fresh.has_called(*other))
      options.add("def " + other->name, {},
                  fmt::format("def {}(), since only {}() is read", other->name, chosen->name));
  }
  return options;
}

}  // namespace caravan::launch::torchtitan
