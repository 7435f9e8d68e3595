#include "cli/help.h"

#include <algorithm>

#include "base/text.h"

namespace caravan::cli {
namespace {

constexpr std::size_t kWidth = 110;

std::string title(std::string_view text, bool styled) {
  return styled ? fmt::format("\n\x1b[1m{}\x1b[0m\n", text) : fmt::format("\n{}\n", text);
}

/// A term, and its meaning wrapped beside it from `column` on.
std::string entry(std::string_view term, std::string_view meaning, std::size_t column) {
  std::string text;
  std::string line = fmt::format("  {:<{}} ", term, column - 4);
  for (const std::string_view word : split(meaning, ' ')) {
    // A flag at the start of a line would look like an entry.
    if (line.size() + word.size() >= kWidth && !word.starts_with('-')) {
      text += line + '\n';
      line = std::string(column - 1, ' ');
    }
    line += fmt::format(" {}", word);
  }
  return text + line + '\n';
}

std::string term_of(const Setting& option) {
  if (option.is_positional()) return option.takes_words() ? option.name + "..." : option.name;
  const std::string names = join(option.spellings());
  return option.is_switch() ? names : fmt::format("{} {}", names, option.placeholder);
}

std::string usage_of(const Command& command) {
  std::string positional;
  std::string flags;
  for (const Setting& option : command.settings()) {
    if (option.is_positional()) {
      positional += option.required ? fmt::format(" {}", term_of(option)) : fmt::format(" [{}]", term_of(option));
    } else if (option.required) {
      flags += fmt::format(" {} {}", option.flag(), option.placeholder);
    }
  }
  return fmt::format("caravan {}{}{} [FLAGS]", command.name, positional, flags);
}

}  // namespace

std::string program_help(const Program& program, bool styled) {
  constexpr std::size_t kColumn = 22;
  std::string text = "Caravan plans, prices and runs large-model training.\n\nUsage: caravan COMMAND [FLAGS]\n";
  for (const Section& section : program) {
    text += title(section.title, styled);
    for (const Command& command : section.commands) text += entry(command.name, command.summary, kColumn);
  }
  text += title("Start with", styled);
  text += "  caravan plan qwen3-235b-a22b --cluster dgx-h100 --gpus 256 --framework megatron\n";
  return text + "\ncaravan COMMAND --help gives a command's flags and an example, and caravan --version the version.\n";
}

std::string command_help(const Command& command, bool styled) {
  constexpr std::size_t kColumn = 32;
  std::string text = fmt::format("{}.\n\nUsage: {}\n", command.summary, usage_of(command));
  text += title("Example", styled) + fmt::format("  {}\n", command.example);
  std::vector<const Setting*> settings = command.all_settings();
  for (auto first = settings.begin(); first != settings.end();) {
    const std::string group = (*first)->group;
    const auto end =
        std::stable_partition(first, settings.end(), [&](const Setting* each) { return each->group == group; });
    text += title(group, styled);
    for (; first != end; ++first) text += entry(term_of(**first), (*first)->full_help(), kColumn);
  }
  return text + "\nDefaults stand in parentheses. Numbers take units: 15T, 1e9, 80GiB, 400Gb/s, 30s, 12h.\n";
}

}  // namespace caravan::cli
