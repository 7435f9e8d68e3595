#include "launch/torchtitan/options.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/fields.h"
#include "base/spelling.h"
#include "base/text.h"

namespace caravan::launch::torchtitan {
namespace {

using Kind = PythonValue::Kind;

bool is_below(std::string_view path, std::string_view above) {
  return path.size() > above.size() && path.starts_with(above) &&
         std::string_view(".[ ").find(path[above.size()]) != std::string_view::npos;
}

PythonValue as_python(const Field& field) {
  PythonValue value;
  value.source = field.to_json();
  if (field.is_text()) {
    value.kind = Kind::Text;
    value.text = field.text();
  } else if (field.is_list()) {
    value.kind = Kind::List;
    for (const Field& item : field.items()) value.items.push_back(as_python(item));
  } else if (is_among(value.source, {"true", "false"})) {
    value.kind = Kind::Boolean;
    value.number = value.source == "true" ? 1 : 0;
  } else if (!field.is_table() && field.present()) {
    value.kind = Kind::Number;
    value.number = std::strtod(value.source.c_str(), nullptr);
  }
  return value;
}

void add_table(const Field& table, const std::string& prefix, Options& options) {
  for (const std::string& key : table.keys()) {
    if (table[key].is_table()) {
      add_table(table[key], prefix + key + '.', options);
    } else {
      options.add(prefix + key, as_python(table[key]), fmt::format("{}{} = {}", prefix, key, table[key].to_json()));
    }
  }
}

}  // namespace

void Options::add(std::string path, PythonValue value, std::string shown) {
  options_.push_back({std::move(path), std::move(value), std::move(shown)});
}

const PythonValue* Options::find(Paths paths) const {
  for (const std::string_view path : paths) {
    const auto found = std::ranges::find(options_, path, &Option::path);
    if (found != options_.end()) return &found->value;
  }
  return nullptr;
}

const PythonValue* Options::take(Paths paths, Kind kind) {
  const PythonValue* const value = find(paths);
  if (value == nullptr || value->kind != kind) return nullptr;
  mark(paths, true);
  return value;
}

std::optional<double> Options::number(Paths paths) {
  const PythonValue* const value = take(paths, Kind::Number);
  return value == nullptr ? std::nullopt : std::optional(value->number);
}

std::optional<int> Options::count(Paths paths, int least) {
  const std::optional<double> value = number(paths);
  if (value && *value >= least && *value <= std::numeric_limits<int>::max() && std::trunc(*value) == *value)
    return static_cast<int>(*value);
  if (value) doubt(paths);
  return std::nullopt;
}

std::optional<bool> Options::flag(Paths paths) {
  const PythonValue* const value = take(paths, Kind::Boolean);
  return value == nullptr ? std::nullopt : std::optional(value->number != 0);
}

std::optional<std::string> Options::text(Paths paths, Paths known) {
  const PythonValue* const value = take(paths, Kind::Text);
  if (value == nullptr) return std::nullopt;
  if (known.size() == 0 || is_among(to_lower(value->text), known)) return to_lower(value->text);
  doubt(paths);
  return std::nullopt;
}

std::optional<std::vector<std::string>> Options::texts(Paths paths) {
  const PythonValue* const value = find(paths);
  if (value == nullptr || !value->is_literal() || (value->kind != Kind::List && value->kind != Kind::Text))
    return std::nullopt;
  accept(paths);
  std::vector<std::string> texts;
  for (const PythonValue& item : value->items) texts.push_back(item.text);
  // A job file may have them in one string.
  if (value->kind == Kind::Text && !value->text.empty()) {
    for (const std::string_view piece : split(value->text, ',')) texts.emplace_back(piece);
  }
  return texts;
}

bool Options::object(std::string_view path, Paths classes) {
  const PythonValue* const value = find({path});
  return value != nullptr && is_among(class_of(*value), classes) && take({path}, Kind::Call) != nullptr;
}

bool Options::is_none(Paths paths) { return take(paths, Kind::None) != nullptr; }

void Options::mark(Paths paths, bool is_read) {
  for (Option& option : options_) {
    if (is_among(option.path, paths)) option.is_read = is_read;
  }
}

void Options::accept(Paths paths) { mark(paths, true); }
void Options::doubt(Paths paths) { mark(paths, false); }

void Options::pass(Paths paths) {
  accept(paths);
  for (Option& option : options_) {
    option.is_read |= std::ranges::any_of(paths, [&](std::string_view path) { return is_below(option.path, path); });
  }
}

std::vector<std::string> Options::unread() const {
  std::vector<std::string> shown;
  const Option* last = nullptr;
  for (const Option& option : options_) {
    if (option.is_read || (last != nullptr && is_below(option.path, last->path))) continue;
    last = &option;
    shown.push_back(option.shown);
  }
  return shown;
}

std::string_view class_of(const PythonValue& object) {
  std::string_view name = object.text;
  if (name.ends_with(".Config")) name.remove_suffix(std::string_view(".Config").size());
  return name.substr(name.rfind('.') + 1);
}

std::optional<Options> read_job_file(const std::string& path, std::string_view text) {
  bool has_table = false;
  bool has_key = false;
  for (const std::string_view line : split(text, '\n')) {
    const std::string_view start = trim(line.substr(0, line.find_first_of("=#")));
    has_table |= is_among(start, {"[model]", "[training]", "[parallelism]"});
    has_key |= is_among(start, {"flavor", "local_batch_size", "data_parallel_shard_degree", "tensor_parallel_degree"});
  }
  if (!has_table || !has_key) return std::nullopt;
  Options options;
  add_table(Field::parse_toml(text, path), "", options);
  return options;
}

}  // namespace caravan::launch::torchtitan
