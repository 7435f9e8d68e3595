#include "cli/command.h"

#include <algorithm>

#include "base/progress.h"

namespace caravan::cli {
namespace {

constexpr std::string_view kNegatable = "--[no-]";

}  // namespace

bool Option::is_negatable() const { return name.starts_with(kNegatable); }

std::string Option::key() const { return is_negatable() ? spellings().front() : spellings().back(); }

std::vector<std::string> Option::spellings() const {
  if (is_negatable()) {
    const std::string stem = name.substr(kNegatable.size());
    return {fmt::format("--{}", stem), fmt::format("--no-{}", stem)};
  }
  const std::vector<std::string_view> names = split(name, ',');
  return {names.begin(), names.end()};
}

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

void print(std::string_view text) {
  if (!write_beside_progress(stdout, text)) throw RunError("cannot write to standard output");
}

void complain(std::string_view message) { write_beside_progress(stderr, fmt::format("caravan: {}\n", message)); }

}  // namespace caravan::cli
