#include "cli/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/environment.h"
#include "base/presets.h"

namespace caravan::cli {
namespace {

void add_option(CLI::App& app, const Option& option, Values& values) {
  const std::string key = option.flag();
  if (option.is_negatable()) {
    for (const std::string& spelling : option.spellings()) add_option(app, {spelling}, values);
  } else if (option.is_switch()) {
    app.add_flag_callback(option.name, [&values, key] { values[key] = ""; });
  } else if (option.takes_words()) {
    const auto store = [&values, key](const std::vector<std::string>& words) {
      values[key] += Arguments::packed(words);
    };
    app.add_option_function<std::vector<std::string>>(option.name, store)->type_name(option.placeholder);
  } else {
    const auto store = [&values, key, option](const std::string& value) { values[key] = meant_by(option, value); };
    app.add_option_function<std::string>(option.name, store)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
        ->type_name(option.placeholder);
  }
}

[[noreturn]] void refuse_word(const Command& command, const std::string& word) {
  std::vector<std::string> known{"--help", job_option().name};
  for (const Option& option : command.options()) {
    for (const std::string& spelling : option.spellings()) {
      if (spelling.starts_with("--")) known.push_back(spelling);
    }
  }
  const std::string flag = word.substr(0, word.find('='));
  std::string hint = suggestion(flag, known);
  for (const Option& option : command.options()) {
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
void check_values(const Command& command, const std::vector<Option>& options, std::span<const std::string> words) {
  const auto option_of = [&](const std::string& word) {
    const std::string flag = word.substr(0, word.find('='));
    return std::ranges::find_if(options, [&](const Option& option) {
      const std::vector<std::string> spellings = option.spellings();
      return !option.is_positional() && std::ranges::count(spellings, flag) > 0;
    });
  };
  for (std::size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const auto option = option_of(words[i]);
    if (option == options.end()) continue;
    const std::size_t equals = words[i].find('=');
    const std::string flag = words[i].substr(0, equals);
    if (option->is_switch()) {
      if (equals == std::string::npos) continue;
      throw InputError("{} takes no value{}", flag,
                       option->is_negatable() ? "; write " + join(option->spellings(), " or ") : "");
    }
    if (equals == words[i].size() - 1) refuse_bare(command, flag);
    if (equals != std::string::npos || ++i == words.size()) continue;
    if (option->placeholder != "FLAGS" && option->placeholder != "CHANGE..." && option_of(words[i]) != options.end())
      refuse_bare(command, flag);
  }
}

/// A shell leaves the "~" of --flag=~/path as it is.
std::string with_home(const std::string& word) {
  const std::size_t equals = word.find('=');
  if (!word.starts_with("--") || equals == std::string::npos) return word;
  return word.substr(0, equals + 1) + expand_home(word.substr(equals + 1));
}

}  // namespace

std::string meant_by(const Option& option, const std::string& word) {
  static const std::map<std::string, std::string_view> kinds{{"MODEL", "models"},
                                                             {"--model", "models"},
                                                             {"--teacher", "models"},
                                                             {"--cluster", "clusters"},
                                                             {"--framework", "frameworks"}};
  if (!option.presets.empty()) return own_version(option.presets, word).value_or(word);
  if (option.binding.field != nullptr) return word;
  const auto kind = kinds.find(option.flag());
  return kind == kinds.end() || !option.choices.empty() ? word : own_version(kind->second, word).value_or(word);
}

Values parse_words(const Command& command, std::span<const std::string> words) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  Values values;
  std::vector<Option> options = command.options();
  options.insert(options.end(), {job_option(), help_option()});
  check_values(command, options, words);
  for (const Option& option : options) add_option(app, option, values);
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
  for (const Option& option : command.options()) {
    for (const std::string& name : option.spellings()) {
      if (!arguments.has(name)) continue;
      for (const std::string& value : option.takes_words() ? arguments.list(name) : std::vector{arguments[name]}) {
        if (!option.is_positional()) flags.push_back(name);
        if (!option.is_switch()) (option.is_positional() ? words : flags).push_back(value);
      }
    }
  }
  words.insert(words.end(), flags.begin(), flags.end());
  return words;
}

}  // namespace caravan::cli
