#include "cli/job_file.h"

#include <algorithm>

#include "base/environment.h"
#include "base/files.h"
#include "base/format_version.h"
#include "layout/settings.h"

namespace caravan::cli {
namespace {

constexpr int kVersion = 1;

/// "MODEL", "--global-batch" and "global_batch" give "model" and "global-batch".
std::string key_of(std::string_view name) {
  std::string key = to_lower(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(key, '_', '-');
  std::ranges::replace(key, ' ', '-');
  return key;
}

const Setting* find_setting(const Settings& settings, const std::string& key) {
  const auto found =
      std::ranges::find_if(settings, [&](const Setting& setting) { return key_of(setting.flag()) == key_of(key); });
  return found != settings.end() ? &*found : nullptr;
}

void refuse_unknown(const Field& table, const std::string& key, const std::vector<const Command*>& commands) {
  std::vector<std::string> known;
  for (const Command* const command : commands) {
    for (const Setting& setting : command->settings()) {
      if (known.emplace_back(key_of(setting.flag())) == key_of(key)) return;
    }
  }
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

void erase(Values& values, const Setting& setting) {
  for (const std::string& spelling : setting.spellings()) values.erase(spelling);
}

void store(const Setting& setting, const Field& value, Values& values) {
  erase(values, setting);
  if (setting.is_switch()) {
    if (value.flag() || setting.is_negatable()) values[value.flag() ? setting.flag() : setting.spellings().back()];
    return;
  }
  std::vector<std::string> words;
  for (const Field& item : (setting.is_list && value.is_list()) ? value.items() : std::vector{value})
    words.push_back(setting.meant_by(word_of(item)));
  if (words.empty()) value.refuse("must not be empty");
  values[setting.flag()] = setting.takes_words() ? words : std::vector{join(words, ",")};
}

/// Layout keys beside a plan are those that its search started from.
void drop_layout(Values& values) {
  for (const Setting& setting : default_settings<layout::Layout>()) erase(values, setting);
}

void drop_displaced(const Settings& settings, Values& weaker, const Values& stronger) {
  for (const Setting& setting : settings) {
    for (const std::string& other : setting.alternatives) {
      if (stronger.contains(setting.flag())) weaker.erase(other);
      if (stronger.contains(other)) weaker.erase(setting.flag());
    }
  }
  if (stronger.contains("--plan")) drop_layout(weaker);
}

/// Lays those of a table's `keys` that are among `settings` over `values`.
void lay_over(const Field& table, const std::vector<std::string>& keys, const Settings& settings, Values& values) {
  std::map<std::string, std::string> spelt;
  Values own;
  for (const std::string& key : keys) {
    const auto [first, is_new] = spelt.emplace(key_of(key), key);
    if (!is_new) throw InputError("{}: {} and {} are one key", table.where(), quote(first->second), quote(key));
    if (const Setting* const setting = find_setting(settings, key)) store(*setting, table[key], own);
  }
  drop_displaced(settings, values, own);
  for (const std::string& key : keys) {
    if (const Setting* const setting = find_setting(settings, key)) store(*setting, table[key], values);
  }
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
  std::vector<std::string> shared;
  std::vector<std::string> own_tables;
  for (const std::string& key : file.keys()) {
    if (key == "version") continue;
    if (!file[key].is_table()) {
      refuse_unknown(file, shared.emplace_back(key), commands_of(program));
      continue;
    }
    const Command& owner = command_of(file, key, program);
    for (const std::string& inner : file[key].keys()) refuse_unknown(file[key], inner, {&owner});
    if (&owner == &command) own_tables.push_back(key);
  }

  Values values;
  const Settings& settings = command.settings();
  lay_over(file, shared, settings, values);
  for (const std::string& table : own_tables) lay_over(file[table], file[table].keys(), settings, values);
  drop_displaced(settings, values, typed);
  for (const Setting& setting : settings) {
    if (std::ranges::any_of(setting.spellings(), [&](const std::string& each) { return typed.contains(each); }))
      erase(values, setting);
  }
  return values;
}

}  // namespace caravan::cli
