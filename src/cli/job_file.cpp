#include "cli/job_file.h"

#include <algorithm>

#include "base/environment.h"
#include "base/files.h"
#include "base/format_version.h"
#include "cli/options.h"
#include "cli/parser.h"

namespace caravan::cli {
namespace {

constexpr int kVersion = 1;

/// Flags that say one thing in two ways, so that a value for one displaces a weaker one for the other.
constexpr std::pair<std::string_view, std::string_view> kAlternatives[] = {
    {"--gpus", "--nodes"}, {"--steps", "--epochs"}, {"--tokens", "--data"}, {"--json", "--csv"}};

/// "MODEL", "--global-batch" and "global_batch" give "model" and "global-batch".
std::string key_of(std::string_view name) {
  std::string key = to_lower(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(key, '_', '-');
  std::ranges::replace(key, ' ', '-');
  return key;
}

const Option* find_option(const std::vector<Option>& options, const std::string& key) {
  const auto found =
      std::ranges::find_if(options, [&](const Option& option) { return key_of(option.flag()) == key_of(key); });
  return found != options.end() ? &*found : nullptr;
}

void refuse_unknown(const Field& table, const std::string& key, const std::vector<Option>& options) {
  if (find_option(options, key) != nullptr) return;
  std::vector<std::string> known;
  known.reserve(options.size());
  for (const Option& option : options) known.push_back(key_of(option.flag()));
  throw InputError("{}: unknown key {}{}", table.where(), quote(key), suggestion(key_of(key), known));
}

/// As a shell would hand it over.
std::string word_of(const Field& value) {
  if (value.is_list() || value.is_table()) value.refuse("must be a number or text");
  if (!value.is_text()) return value.to_json();
  const std::string text = value.text();
  if (text.find('\0') != std::string::npos) value.refuse("must not hold a zero byte");
  return expand_home(text);
}

void store(const Option& option, const Field& value, Values& values) {
  for (const std::string& spelling : option.spellings()) values.erase(spelling);
  if (option.is_switch()) {
    if (value.flag() || option.is_negatable()) values[value.flag() ? option.flag() : option.spellings().back()] = "";
    return;
  }
  const bool takes_many =
      option.is_list || option.takes_words() || option.placeholder == "LIST" || option.placeholder == "NAMES";
  std::vector<std::string> words;
  for (const Field& item : takes_many&& value.is_list() ? value.items() : std::vector{value})
    words.push_back(meant_by(option, word_of(item)));
  if (words.empty()) value.refuse("must not be empty");
  values[option.flag()] = option.takes_words() ? Arguments::packed(words) : join(words, ",");
}

void drop_layout(Values& values) {
  const OptionGroup layout = layout_options("");
  for (const Option& option : layout.options) {
    for (const std::string& spelling : option.spellings()) values.erase(spelling);
  }
}

void drop_displaced(Values& weaker, const Values& stronger) {
  for (const auto& [one, other] : kAlternatives) {
    if (stronger.contains(std::string(one))) weaker.erase(std::string(other));
    if (stronger.contains(std::string(other))) weaker.erase(std::string(one));
  }
  if (stronger.contains("--plan")) drop_layout(weaker);
}

/// Lays those of a table's `keys` that `command` takes over `values`.
void lay_over(const Field& table, const std::vector<std::string>& keys, const Command& command, Values& values) {
  const std::vector<Option> options = command.options();
  std::map<std::string, std::string> spelt;
  Values own;
  for (const std::string& key : keys) {
    const auto [first, is_new] = spelt.emplace(key_of(key), key);
    if (!is_new) throw InputError("{}: {} and {} are one key", table.where(), quote(first->second), quote(key));
    if (const Option* const option = find_option(options, key)) store(*option, table[key], own);
  }
  drop_displaced(values, own);
  for (const std::string& key : keys) {
    if (const Option* const option = find_option(options, key)) store(*option, table[key], values);
  }
  // Layout keys beside a plan are those that its search started from.
  if (own.contains("--plan")) drop_layout(values);
}

const Command& command_of(const Field& file, const std::string& table, const Program& program) {
  std::vector<std::string> known;
  for (const Command* const command : commands_of(program)) {
    if (known.emplace_back(key_of(command->name)) == key_of(table)) return *command;
  }
  throw InputError("{}: the table {} names no command{}", file.source(), quote(table), suggestion(table, known));
}

}  // namespace

Values read_job_file(const std::string& path, const Program& program, const Command& command, const Values& typed) {
  const Field file = Field::parse_toml(read_text(path), path);
  require_version(file, kVersion);
  std::vector<Option> all_options;
  for (const Command* const each : commands_of(program)) {
    for (const Option& option : each->options()) all_options.push_back(option);
  }

  std::vector<std::string> shared;
  std::vector<std::string> own_tables;
  for (const std::string& key : file.keys()) {
    if (key == "version") continue;
    if (!file[key].is_table()) {
      refuse_unknown(file, shared.emplace_back(key), all_options);
      continue;
    }
    const Command& owner = command_of(file, key, program);
    const std::vector<Option> options = owner.options();
    for (const std::string& inner : file[key].keys()) refuse_unknown(file[key], inner, options);
    if (&owner == &command) own_tables.push_back(key);
  }

  Values values;
  lay_over(file, shared, command, values);
  for (const std::string& table : own_tables) lay_over(file[table], file[table].keys(), command, values);
  drop_displaced(values, typed);
  for (const Option& option : command.options()) {
    const std::vector<std::string> spellings = option.spellings();
    if (std::ranges::none_of(spellings, [&](const std::string& each) { return typed.contains(each); })) continue;
    for (const std::string& spelling : spellings) values.erase(spelling);
  }
  return values;
}

}  // namespace caravan::cli
