#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/report/columns.h"
#include "base/settings.h"

// Commands as data. The parser, the help, job files and completion all read this one description.
namespace caravan::cli {

/// What followed each flag, by its long name or by the negative name of a switch.
using Values = std::map<std::string, std::vector<std::string>>;

/// A command line that has been taken apart, but whose values have not been checked.
struct Arguments {
  /// Without the program's name.
  std::vector<std::string> words;
  Values typed;
  /// None of these was typed.
  Values from_job;

  /// Null for one that was left out.
  const std::vector<std::string>* find(const std::string& spelling) const;
  bool has(const std::string& spelling) const { return find(spelling) != nullptr; }
};

struct Command {
  /// One word, or two for a command that belongs to a family: "bench alltoall".
  std::string name;
  std::string summary;
  std::string example;
  /// Those of a request that holds its defaults.
  const Settings& (*settings)() = nullptr;
  std::function<ExitCode(const Arguments&)> run;
  /// What the line of progress calls its work; empty for a command that shows its own.
  std::string activity;
  /// The columns of its answer; null for one that prints as it goes.
  const Schema& (*result)() = nullptr;

  /// With --job and --help, which every command takes.
  std::vector<const Setting*> all_settings() const;
};

struct Section {
  std::string title;
  std::vector<Command> commands;
};

using Program = std::vector<Section>;

std::vector<const Command*> commands_of(const Program& program);
/// The one whose name `words` start with, if any.
const Command* find_command(const Program& program, std::span<const std::string> words);

/// Gives each setting what was typed for it, or stood in the job file, and checks that they go together.
void fill(Settings& settings, const Arguments& arguments);

template <typename Request>
const Settings& default_settings() {
  static Request defaults;
  static const Settings kSettings(defaults);
  return kSettings;
}

}  // namespace caravan::cli
