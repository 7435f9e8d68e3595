#include "launch/shell/script.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "launch/shell/conditions.h"
#include "launch/shell/expansion.h"

namespace caravan::launch {
namespace {

using namespace shell;
using Kind = Command::Kind;
using Words = std::span<const Text>;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

struct Assignment {
  std::string name;
  bool appends = false;
  /// It sets one element of an array.
  bool is_indexed = false;
  View value;
};

std::optional<Assignment> assignment_in(View word) {
  const std::size_t length = name_length(word);
  const std::size_t equals = bytes_of(word).find('=');
  if (length == 0 || equals == std::string::npos) return std::nullopt;
  const char16_t next = peek(word, length);
  const bool appends = next == '+' && equals == length + 1;
  if (next != '=' && next != '[' && !appends) return std::nullopt;
  return Assignment{bytes_of(word.substr(0, length)), appends, next == '[', word.substr(equals + 1)};
}

Text unknown_value(const std::string& name) { return marked(text_of('$' + name), kUnknown); }

bool is_shell(View word) {
  const std::string path = bytes_of(word);
  return is_among(path.substr(path.rfind('/') + 1), {"bash", "sh", "zsh", "sbatch"});
}

/// Assignments of what Slurm would tell a job with this script's #SBATCH lines.
std::string slurm_variables(std::string_view script) {
  std::string assignments;
  for (std::string_view line : split(script, '\n')) {
    if (!line.starts_with("#SBATCH")) continue;
    line = trim(line.substr(0, line.find('#', 1)).substr(std::string_view("#SBATCH").size()));
    const std::string_view count = line.substr(std::min(line.find_last_not_of("0123456789") + 1, line.size()));
    if (count.empty()) continue;
    if (line.starts_with("--nodes") || line.starts_with("-N"))
      assignments += fmt::format("SLURM_NNODES={0} SLURM_JOB_NUM_NODES={0}\n", count);
    if (line.starts_with("--gpus-per-node") || line.starts_with("--gres=gpu"))
      assignments += fmt::format("SLURM_GPUS_ON_NODE={0} SLURM_GPUS_PER_NODE={0}\n", count);
  }
  return assignments;
}

class Interpreter {
 public:
  ShellScript follow(std::string_view script) {
    budget_.spend(script.size());
    expander_.set("@", {});
    run_text(text_of(slurm_variables(script)));
    run_text(text_of(script));
    for (const auto& [name, text] : files_) found_.files[name] = bytes_of(text);
    return std::move(found_);
  }

 private:
  Truth run_text(View text) {
    // Functions point into the tree.
    const Command& script = *scripts_.emplace_back(std::make_unique<Command>(parse(text, budget_)));
    note_names(script);
    for (const Command& line : script.parts) {
      const bool is_exit = line.after == Command::After::Anything && line.parts.size() == 1 &&
                           !line.parts[0].words.empty() && line.parts[0].words[0] == u"exit";
      // Any other exit is taken for a check that the real start passes.
      if (is_exit) return run_list(std::span(script.parts.data(), &line));
    }
    return run_list(script.parts);
  }

  /// `X=$X` and `X=${X:?}` hand on what the environment has.
  void note_names(const Command& command) {
    for (const Text& word : command.words) {
      const std::optional<Assignment> assignment = assignment_in(word);
      if (!assignment) continue;
      const std::string value = bytes_of(assignment->value);
      const bool is_handed_on = value.find(assignment->name) < 4 && value.find(' ') == std::string::npos;
      if (!is_handed_on) expander_.own_names.insert(assignment->name);
    }
    for (const Command& part : command.parts) note_names(part);
  }

  Variables saved_variables() {
    for (const auto& variable : expander_.variables) budget_.spend(64 + variable.first.size());
    return expander_.variables;
  }

  template <typename Then, typename Otherwise>
  Truth branch(Truth condition, const Then& then, const Otherwise& otherwise) {
    const Budget::Level level(budget_);
    if (condition) return *condition ? then() : otherwise();
    const bool was_undecided = std::exchange(is_undecided_, true);
    Variables other = saved_variables();
    const Truth first = then();
    std::swap(other, expander_.variables);
    const Truth second = otherwise();
    expander_.variables = merged(std::move(other), expander_.variables, budget_);
    is_undecided_ = was_undecided;
    return first == second ? first : std::nullopt;
  }

  Truth run(const Command& command) {
    const Budget::Level level(budget_);
    const Truth status = run_kind(command);
    return command.is_negated ? negation(status) : status;
  }

  Truth run_kind(const Command& command) {
    switch (command.kind) {
      case Kind::Simple: return run_simple(command);
      case Kind::List: return run_list(command.parts);
      case Kind::Subshell: {
        Variables outer = saved_variables();
        const Truth status = run_list(command.parts);
        expander_.variables = std::move(outer);
        return status;
      }
      // A loop of unknown length is followed once.
      case Kind::If:
      case Kind::While: return run_if(command.parts);
      case Kind::Case: return run_case(expander_.whole(command.words[0]), command.parts);
      case Kind::For:
        for (const Text& value : expander_.fields(Words(command.words).subspan(1))) {
          expander_.set(bytes_of(command.words[0]), {value});
          run(command.parts[0]);
        }
        return std::nullopt;
      case Kind::Function: functions_[bytes_of(command.words[0])] = &command.parts[0]; return true;
      case Kind::Arithmetic: return run_arithmetic(View(command.words[0]).substr(2, command.words[0].size() - 4));
    }
    return std::nullopt;
  }

  Truth run_list(std::span<const Command> commands) {
    Truth status = true;
    for (const Command& command : commands) {
      const auto next = [&] { return run(command); };
      if (command.after == Command::After::Anything) {
        status = next();
      } else if (command.after == Command::After::Success) {
        status = branch(status, next, [] { return Truth(false); });
      } else {
        status = branch(
            status, [] { return Truth(true); }, next);
      }
    }
    return status;
  }

  Truth run_if(std::span<const Command> parts) {
    if (parts.size() < 2) return parts.empty() ? true : run(parts[0]);
    return branch(
        run(parts[0]), [&] { return run(parts[1]); }, [&] { return run_if(parts.subspan(2)); });
  }

  Truth run_case(const Text& subject, std::span<const Command> arms) {
    if (arms.empty()) return true;
    Truth is_chosen = false;
    for (const Text& pattern : arms[0].words) {
      budget_.spend(subject.size());
      is_chosen = either(is_chosen, matches(subject, expander_.pattern(pattern), budget_));
    }
    return branch(
        is_chosen, [&] { return run(arms[0]); }, [&] { return run_case(subject, arms.subspan(1)); });
  }

  Truth run_arithmetic(View expression) {
    if (const auto number = expander_.arithmetic(expression)) return *number != 0;
    std::string packed = bytes_of(expression);
    std::erase(packed, ' ');
    const std::string name = packed.substr(0, name_length(text_of(packed)));
    const std::string rest = packed.substr(name.size());
    const std::string sign = rest.substr(0, 2);
    std::optional<std::int64_t> value;
    if (is_among(sign, {"++", "--"})) {
      value = expander_.arithmetic(text_of(name + sign.front() + '1'));
    } else if (is_among(sign, {"+=", "-=", "*=", "/=", "%="})) {
      value = expander_.arithmetic(text_of(name + sign.front() + '(' + rest.substr(2) + ')'));
    } else if (sign.starts_with('=') && sign != "==") {
      value = expander_.arithmetic(text_of(rest.substr(1)));
    } else {
      return std::nullopt;
    }
    expander_.set(name,
                  {value && !has_mark(expression, kUnknown) ? text_of(std::to_string(*value)) : unknown_value(name)});
    return std::nullopt;
  }

  void assign(const Assignment& assignment) {
    Value value = assignment.appends ? expander_.get(assignment.name) : Value();
    if (assignment.is_indexed) {
      value = {unknown_value(assignment.name)};
    } else if (peek(assignment.value, 0) == '(') {
      const View list = assignment.value.substr(1, assignment.value.size() - 2);
      std::ranges::move(expander_.fields(elements_of(list, budget_)), std::back_inserter(value));
    } else {
      value.resize(std::max<std::size_t>(value.size(), 1));
      value.front() += expander_.whole(assignment.value);
    }
    expander_.set(assignment.name, std::move(value));
  }

  Truth run_test(Words written, bool is_double) {
    std::vector<TestWord> words;
    for (const Text& word : written) words.push_back({expander_.pattern(word), expander_.is_unset(word)});
    return decide(words, is_double, budget_);
  }

  Truth run_simple(const Command& command) {
    for (const Text& word : command.words) budget_.spend(16 + word.size());
    const auto start = std::ranges::find_if(command.words, [](const Text& word) { return !assignment_in(word); });
    const std::string first = start == command.words.end() ? "" : bytes_of(*start);
    if (first.empty() || is_among(first, {"export", "declare", "local", "readonly", "typeset"})) {
      for (const Text& word : command.words) {
        if (const auto assignment = assignment_in(word)) assign(*assignment);
      }
      return true;
    }
    const Words arguments(start + 1, command.words.end());
    if (first == "[" && !arguments.empty()) return run_test(arguments.first(arguments.size() - 1), false);
    if (first == "[[" || first == "test") return run_test(arguments, first == "[[");
    const std::vector<Text> words = expander_.fields(Words(start, command.words.end()));
    const std::optional<Text> input = command.input ? std::optional(expander_.body(*command.input)) : std::nullopt;
    if (input && first == "cat" && !command.output.empty()) {
      files_[bytes_of(expander_.whole(command.output))] = *input;
      return true;
    }
    return words.empty() ? true : run_words(words, input);
  }

  Truth run_words(Words words, const std::optional<Text>& input) {
    const std::string program = bytes_of(words.front());
    const Words arguments = words.subspan(1);
    if (is_among(program, {":", "true", "false", "echo", "printf", "cd", "mkdir"})) return program != "false";
    if (program == "eval") {
      Text line;
      for (const Text& word : arguments) line += word + u' ';
      return run_text(line);
    }
    if (set_variables(program, arguments, input)) return true;
    if (const auto function = functions_.find(program); function != functions_.end()) {
      // One that calls itself, as to try again, has shown its commands already.
      const Command* const body = std::exchange(function->second, nullptr);
      if (body == nullptr) return std::nullopt;
      const Value outer = expander_.get("@");
      expander_.set("@", Value(arguments.begin(), arguments.end()));
      run(*body);
      expander_.set("@", outer);
      function->second = body;
    } else if (!run_inner_script(words, input)) {
      record(words);
    }
    return std::nullopt;
  }

  /// False if the program is none of the builtins that do.
  bool set_variables(const std::string& program, Words arguments, const std::optional<Text>& input) {
    if (program == "set") {
      if (!arguments.empty() && bytes_of(arguments[0]) == "--")
        expander_.set("@", Value(arguments.begin() + 1, arguments.end()));
    } else if (program == "shift") {
      const Value all = expander_.get("@");
      const std::int64_t count = arguments.empty() ? 1 : expander_.arithmetic(arguments[0]).value_or(1);
      expander_.set("@", Value(all.begin() + std::clamp<std::int64_t>(count, 0, std::ssize(all)), all.end()));
    } else if (program == "let") {
      for (const Text& word : arguments) run_arithmetic(word);
    } else if (program == "unset") {
      for (const Text& word : arguments) expander_.variables.erase(bytes_of(word));
    } else if (is_among(program, {"read", "mapfile", "readarray"})) {
      // `read -d ''` takes a whole here-document.
      const bool takes_all = input && std::ranges::count(arguments, Text()) == 1;
      for (const Text& word : arguments) {
        const std::string name = bytes_of(word);
        if (name_length(word) == 0) continue;
        expander_.set(name, {takes_all && &word == &arguments.back() ? *input : unknown_value(name)});
      }
    } else {
      return false;
    }
    return true;
  }

  /// Follows `bash -c TEXT`, `bash <<END` and `bash FILE` for a file of the script's own, behind any wrapper.
  bool run_inner_script(Words words, const std::optional<Text>& input) {
    const auto shell = std::ranges::find_if(words, is_shell);
    if (shell == words.end()) return false;
    const auto run_inner = [&](Words wrapper, const Text& text, Words arguments) {
      record(wrapper);
      Variables outer = saved_variables();
      expander_.set("@", Value(arguments.begin(), arguments.end()));
      run_text(text);
      expander_.variables = std::move(outer);
      return true;
    };
    // The last, since each file before it only wraps the next.
    for (auto word = words.end() - 1; word != shell; --word) {
      const auto file = files_.find(bytes_of(*word));
      if (file != files_.end() && is_shell(word[-1]))
        return run_inner({words.begin(), word}, file->second, {word + 1, words.end()});
    }
    for (auto word = shell + 1; word != words.end(); ++word) {
      const std::string option = bytes_of(*word);
      const Words wrapper(words.begin(), word);
      if (option.starts_with("--wrap=")) return run_inner(wrapper, word->substr(option.find('=') + 1), {});
      const bool is_sbatch = bytes_of(*shell).ends_with("sbatch");
      if (!is_sbatch && !option.starts_with('-')) return false;
      const bool takes_text =
          is_sbatch ? option == "--wrap" : !option.starts_with("--") && option.find('c') != std::string::npos;
      if (takes_text && word + 1 != words.end())
        return run_inner(wrapper, word[1], {word + std::min<std::ptrdiff_t>(3, words.end() - word), words.end()});
    }
    return input && run_inner(words, *input, {});
  }

  void record(Words words) {
    std::vector<ShellWord>& command = found_.commands.emplace_back();
    for (const Text& word : words) {
      const bool varies = has_mark(word, kConditional);
      command.push_back({bytes_of(word), !has_mark(word, kUnknown), is_undecided_ || varies, varies});
    }
  }

  Budget budget_;
  Expander expander_{budget_};
  std::vector<std::unique_ptr<Command>> scripts_;
  /// Null while it runs.
  std::map<std::string, const Command*> functions_;
  std::map<std::string, Text> files_;
  /// Whether it is in a branch that may not be taken.
  bool is_undecided_ = false;
  ShellScript found_;
};

}  // namespace

ShellScript read_script(std::string_view script) { return Interpreter().follow(script); }

}  // namespace caravan::launch
