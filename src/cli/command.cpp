#include "cli/command.h"

#include <algorithm>

namespace caravan::cli {

Option job_option() { return {"--job", "JOB.toml", "Take flags from this file; those that are typed win"}; }
Option help_option() { return {"-h,--help", "", "Show this page"}; }

std::vector<Option> Command::options() const {
  std::vector<Option> all;
  for (const OptionGroup& group : groups) all.insert(all.end(), group.options.begin(), group.options.end());
  return all;
}

std::vector<const Command*> commands_of(const Program& program) {
  std::vector<const Command*> all;
  for (const Section& section : program) {
    for (const Command& command : section.commands) all.push_back(&command);
  }
  return all;
}

const Command* find_command(const Program& program, std::span<const std::string> words) {
  for (const Command* const command : commands_of(program)) {
    const std::vector<std::string_view> name = split(command->name, ' ');
    if (name.size() <= words.size() && std::equal(name.begin(), name.end(), words.begin())) return command;
  }
  return nullptr;
}

}  // namespace caravan::cli
