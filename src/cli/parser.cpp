#include "cli/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/environment.h"

namespace caravan::cli {
namespace {

void add_option(CLI::App& app, const Setting& setting, Values& values) {
  const std::string flag = setting.flag();
  if (setting.is_negatable()) {
    for (const std::string& spelling : setting.spellings())
      app.add_flag_callback(spelling, [&values, spelling] { values[spelling]; });
  } else if (setting.is_switch()) {
    app.add_flag_callback(setting.name, [&values, flag] { values[flag]; });
  } else if (setting.takes_words()) {
    const auto store = [&values, flag](const std::vector<std::string>& words) {
      values[flag].insert(values[flag].end(), words.begin(), words.end());
    };
    app.add_option_function<std::vector<std::string>>(setting.name, store)->type_name(setting.placeholder);
  } else {
    const auto store = [&values, &setting, flag](const std::string& word) { values[flag] = {setting.meant_by(word)}; };
    app.add_option_function<std::string>(setting.name, store)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
        ->type_name(setting.placeholder);
  }
}

[[noreturn]] void refuse_word(const Command& command, const std::string& word) {
  std::vector<std::string> known{"--help", "--job"};
  for (const Setting& option : command.settings()) {
    for (const std::string& spelling : option.spellings()) {
      if (spelling.starts_with("--")) known.push_back(spelling);
    }
  }
  const std::string flag = word.substr(0, word.find('='));
  std::string hint = suggestion(flag, known);
  for (const Setting& option : command.settings()) {
    if (option.is_positional() && flag.starts_with("--") && flag.substr(2) == to_lower(option.name))
      hint = fmt::format("; give {} without a flag", option.name);
  }
  if (hint.empty()) hint = fmt::format("; see caravan {} --help", command.name);
  throw InputError("{} does not take {}{}", command.name, quote(flag), hint);
}

[[noreturn]] void refuse_bare(const Command& command, std::string_view flag) {
  throw InputError("{} needs a value; see caravan {} --help", flag, command.name);
}

/// CLI11 would drop a switch that is set to false, and take the next flag for a missing value.
void check_values(const Command& command, std::span<const std::string> words) {
  const std::vector<const Setting*> settings = command.all_settings();
  const auto setting_of = [&](const std::string& word) {
    const std::string flag = word.substr(0, word.find('='));
    const auto found = std::ranges::find_if(settings, [&](const Setting* setting) {
      return !setting->is_positional() && std::ranges::count(setting->spellings(), flag) > 0;
    });
    return found == settings.end() ? nullptr : *found;
  };
  for (std::size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const Setting* const option = setting_of(words[i]);
    if (option == nullptr) continue;
    const std::size_t equals = words[i].find('=');
    const std::string flag = words[i].substr(0, equals);
    if (option->is_switch()) {
      if (equals == std::string::npos) continue;
      throw InputError("{} takes no value{}", flag,
                       option->is_negatable() ? "; write " + join(option->spellings(), " or ") : "");
    }
    if (equals == words[i].size() - 1) refuse_bare(command, flag);
    if (equals != std::string::npos || ++i == words.size()) continue;
    if (!option->holds_flags && setting_of(words[i]) != nullptr) refuse_bare(command, flag);
  }
}

/// A shell leaves the "~" of --flag=~/path as it is.
std::string with_home(const std::string& word) {
  const std::size_t equals = word.find('=');
  if (!word.starts_with("--") || equals == std::string::npos) return word;
  return word.substr(0, equals + 1) + expand_home(word.substr(equals + 1));
}

}  // namespace

Values parse_words(const Command& command, std::span<const std::string> words) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  Values values;
  check_values(command, words);
  for (const Setting* const setting : command.all_settings()) add_option(app, *setting, values);
  std::vector<std::string> reversed(words.size());
  std::transform(words.rbegin(), words.rend(), reversed.begin(), with_home);
  try {
    app.parse(std::move(reversed));
  } catch (const CLI::ArgumentMismatch& error) {
    const std::string message = error.what();
    refuse_bare(command, message.substr(0, message.find(':')));
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; see caravan {} --help", printable(error.what()), command.name);
  }
  for (const std::string& word : app.remaining()) {
    if (word != "--" && !values.contains("--help")) refuse_word(command, word);
  }
  return values;
}

std::vector<std::string> words_of(const Command& command, const Arguments& arguments) {
  std::vector<std::string> words;
  for (const std::string_view word : split(command.name, ' ')) words.emplace_back(word);
  // Flags come last, since one that takes a list would swallow what follows it.
  std::vector<std::string> flags;
  for (const Setting& option : command.settings()) {
    for (const std::string& name : option.spellings()) {
      const std::vector<std::string>* const values = arguments.find(name);
      if (values == nullptr) continue;
      if (option.is_switch()) flags.push_back(name);
      for (const std::string& value : *values) {
        if (!option.is_positional()) flags.push_back(name);
        (option.is_positional() ? words : flags).push_back(value);
      }
    }
  }
  words.insert(words.end(), flags.begin(), flags.end());
  return words;
}

}  // namespace caravan::cli
