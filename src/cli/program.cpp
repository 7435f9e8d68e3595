#include "cli/program.h"

#include "base/console.h"
#include "base/progress.h"
#include "base/terminal.h"
#include "base/version.h"
#include "cli/completion.h"
#include "cli/description.h"
#include "cli/help.h"
#include "cli/job_file.h"
#include "cli/outputs.h"
#include "cli/parser.h"

namespace caravan::cli {
namespace {

using Words = std::span<const std::string>;

bool asks_for_help(const std::string& word) { return word == "help" || word == "--help" || word == "-h"; }

/// The commands of two words that start with `word`.
Program family_of(const Program& program, const std::string& word) {
  Section family{"Commands"};
  for (const Command* const command : commands_of(program)) {
    if (command->name.starts_with(word + ' ')) family.commands.push_back(*command);
  }
  return {family};
}

[[noreturn]] void refuse_command(const Program& program, Words words) {
  const Program family = family_of(program, words.front());
  const bool in_family = !family.front().commands.empty();
  std::vector<std::string> known;
  std::string typed = in_family && words.size() > 1 ? fmt::format("{} {}", words[0], words[1]) : words[0];
  for (const Command* const command : commands_of(in_family ? family : program)) known.push_back(command->name);
  if (in_family && words.size() == 1) throw InputError("{} needs a second word: {}", typed, join(known, " or "));
  known.insert(known.end(), {"--help", "--version"});
  std::string hint = suggestion(typed, known);
  for (const std::string& name : known) {
    if (name.ends_with(' ' + typed)) hint = suggestion(name, {name});
  }
  throw InputError("{} is not a command{}", quote(typed), hint.empty() ? "; caravan --help lists them" : hint);
}

void require_options(const Command& command, const Arguments& arguments) {
  std::vector<std::string> missing;
  std::string hint;
  for (const Setting& option : command.settings()) {
    if (option.required && !arguments.has(option.flag())) missing.push_back(option.flag());
    const bool lacks_argument = !missing.empty() && !missing.front().starts_with('-');
    if (lacks_argument && option.takes_words() && arguments.typed.contains(option.flag()) &&
        arguments.typed.at(option.flag()).size() > 1)
      hint = fmt::format(", and must come before {}, which takes a list", option.flag());
  }
  if (missing.empty()) return;
  throw InputError("{} {} required{}. For example:\n  {}", join(missing), missing.size() > 1 ? "are" : "is", hint,
                   command.example);
}

ExitCode run_command(const Command& command, const Arguments& arguments,
                     const std::optional<std::string>& job_file = {}) {
  require_options(command, arguments);
  check_outputs(command, arguments, job_file);
  std::optional<ProgressNote> progress;
  if (!command.activity.empty()) progress.emplace(command.activity);
  return command.run(arguments);
}

ExitCode run_job(const Program& program, const Command& command, const std::string& path, const Values& typed) {
  const Values from_file = read_job_file(path, program, command, typed);
  // Ranks, restarts and the run's record see flags, so the file is read once and may change afterwards.
  const Arguments arguments{words_of(command, {{}, typed, from_file}), typed, from_file};
  try {
    return run_command(command, arguments, path);
  } catch (const InputError& error) {
    const std::string message = error.what();
    if (!from_file.contains(message.substr(0, message.find(' ')))) throw;
    throw InputError("{}: {}", printable(path), message);
  }
}

ExitCode show(std::string_view text) {
  if (!write_styled(stdout, text)) throw RunError("cannot write to standard output");
  return ExitCode::Done;
}

ExitCode parse_and_run(const Program& program, Words words) {
  const bool styled = takes_colour(STDOUT_FILENO);
  if (words.empty()) throw InputError("name a command\n\n{}", trim(program_help(program, false)));
  if (words.front() == "--version" || words.front() == "-V") return show(fmt::format("caravan {}\n", version()));
  if (words.front() == kDescriptionRequest) return show(describe(program).on_one_line());
  if (words.front() == kCompletionRequest) {
    const std::vector<std::string> found = completions(program, words.subspan(1));
    return found.empty() ? ExitCode::Failed : show(join(found, "\n") + '\n');
  }
  const bool wants_help = asks_for_help(words.front());
  if (wants_help) words = words.subspan(1);
  if (words.empty()) return show(program_help(program, styled));

  const Command* const command = find_command(program, words);
  if (command == nullptr) {
    const Program family = family_of(program, words.front());
    if (family.front().commands.empty() || !(wants_help || asks_for_help(words.back()))) refuse_command(program, words);
    return show(program_help(family, styled));
  }
  Values typed = parse_words(*command, words.subspan(split(command->name, ' ').size()));
  if (wants_help || typed.contains("--help")) return show(command_help(*command, styled));
  if (const auto job = typed.extract("--job")) return run_job(program, *command, job.mapped().front(), typed);
  return run_command(*command, {{words.begin(), words.end()}, typed});
}

}  // namespace

int run_program(const Program& program, int argc, const char* const* argv) {
  try {
    return static_cast<int>(parse_and_run(program, std::vector<std::string>(argv + 1, argv + argc)));
  } catch (const Error& error) {
    complain(error.what());
    return static_cast<int>(error.code());
  } catch (const std::bad_alloc&) {
    complain("out of memory");
  } catch (const std::exception& error) {
    complain(error.what());
  }
  return static_cast<int>(ExitCode::Failed);
}

}  // namespace caravan::cli
