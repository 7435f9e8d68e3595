#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/console.h"
#include "base/names.h"
#include "base/setting.h"

namespace caravan {
struct Schema;
}

// Commands are described as data. The parser, the help, job files and completion all read that one description.
namespace caravan::cli {

using Option = Setting;

/// Every command takes these two.
Option job_option();
Option help_option();

/// By each option's key, or by the negative name of a switch.
using Values = std::map<std::string, std::string>;

struct OptionGroup {
  std::string title;
  std::vector<Option> options;
};

/// What the user typed. Each getter checks its value and names the flag in its error.
class Arguments {
 public:
  Arguments(std::vector<std::string> words, Values typed, const Values& from_job = {})
      : words_(std::move(words)), values_(std::move(typed)), from_job_(from_job) {
    values_.insert(from_job.begin(), from_job.end());
  }

  /// The value that `list` takes apart again.
  static std::string packed(const std::vector<std::string>& words);

  /// The command line without the program's name.
  const std::vector<std::string>& words() const { return words_; }

  /// Fills in a value as if it had been typed, unless one was.
  void set_default(const std::string& name, const std::string& value) { values_.emplace(name, value); }

  bool has(const std::string& name) const { return values_.contains(name); }
  /// A job file serves several commands, so a value from it may be passed over where a typed one is refused.
  bool is_typed(const std::string& name) const { return has(name) && !from_job_.contains(name); }
  /// For an option that is required, or known to be there.
  const std::string& operator[](const std::string& name) const { return values_.at(name); }
  std::optional<std::string> text(const std::string& name) const;
  std::vector<std::string> list(const std::string& name) const;
  std::optional<std::int64_t> large_count(const std::string& name, std::int64_t min, std::int64_t max) const;
  std::optional<int> count(const std::string& name, int min, int max) const;
  std::optional<double> number(const std::string& name, double min, double max) const;
  /// For a switch with a negative form, by its positive name.
  std::optional<bool> toggle(const std::string& name) const;

  template <Named Enum>
  std::optional<Enum> choice(const std::string& name) const {
    return has(name) ? std::optional(parse_name<Enum>((*this)[name], name)) : std::nullopt;
  }

 private:
  std::vector<std::string> words_;
  Values values_;
  Values from_job_;
};

struct Command {
  /// One word, or two for a command that belongs to a family: "bench alltoall".
  std::string name;
  std::string summary;
  std::string example;
  std::vector<OptionGroup> groups;
  std::function<ExitCode(const Arguments&)> run;
  /// What the line of progress calls its work; empty for a command that shows its own.
  std::string activity;
  /// The columns of its answer; null for one that prints as it goes.
  const Schema& (*result)() = nullptr;

  std::vector<Option> options() const;
};

struct Section {
  std::string title;
  std::vector<Command> commands;
};

using Program = std::vector<Section>;

std::vector<const Command*> commands_of(const Program& program);
/// The one whose name `words` start with, if any.
const Command* find_command(const Program& program, std::span<const std::string> words);

}  // namespace caravan::cli
