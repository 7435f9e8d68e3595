#include "cli/command.h"

#include <algorithm>

namespace caravan::cli {

namespace {

struct EveryCommand {
  std::optional<std::string> job;
  bool help = false;
};

void list_settings(Settings& settings, EveryCommand& request) {
  settings.group("Every command");
  settings.add("--job", request.job, "JOB.toml", "Take flags from this file; those that are typed win");
  settings.add("-h,--help", request.help, "", "Show this page");
}

}  // namespace

const std::vector<std::string>* Arguments::find(const std::string& spelling) const {
  for (const Values* const values : {&typed, &from_job}) {
    if (const auto found = values->find(spelling); found != values->end()) return &found->second;
  }
  return nullptr;
}

std::vector<const Setting*> Command::all_settings() const {
  std::vector<const Setting*> all;
  for (const Settings* const some : {&settings(), &default_settings<EveryCommand>()}) {
    for (const Setting& setting : *some) all.push_back(&setting);
  }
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

void fill(Settings& settings, const Arguments& arguments) {
  for (Setting& setting : settings) {
    const std::vector<std::string> spellings = setting.spellings();
    if (setting.is_negatable() && arguments.has(spellings.front()) && arguments.has(spellings.back()))
      throw InputError("{} contradict each other", join(spellings, " and "));
    for (const std::string& spelling : spellings) {
      const std::vector<std::string>* const words = arguments.find(spelling);
      if (words == nullptr) continue;
      const bool is_typed = arguments.typed.contains(spelling);
      if (!arguments.has(setting.settled_by)) {
        setting.parse(spelling, *words, is_typed ? Origin::Typed : Origin::JobFile);
      } else if (is_typed) {
        // A job file serves several commands, so a value from there is passed over instead.
        throw InputError("{} settles {}: leave one of the two out", setting.settled_by, setting.flag());
      }
    }
  }
  settings.check();
}

}  // namespace caravan::cli
