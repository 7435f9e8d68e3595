#include "cli/completion.h"

#include <algorithm>
#include <array>

#include "base/presets.h"
#include "cli/commands.h"
#include "cli/typed_command.h"

namespace caravan::cli {
namespace {

enum class Shell { Bash, Zsh, Fish };
constexpr auto names(Shell /*tag*/) { return std::to_array<std::string_view>({"bash", "zsh", "fish"}); }

// Each script asks the program, so it stays right after an upgrade. No command is called __caravan_files, so fish
// completes paths for it.
constexpr std::array<std::string_view, 3> kScripts{
    R"sh(_caravan() {
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _caravan caravan
)sh",
    R"sh(#compdef caravan
_caravan() {
  local -a found typed=("${(@)words[2,CURRENT]}")
  compset -P 1 '--*=' && typed[-1]=("${IPREFIX%=}" "$PREFIX")
  found=(${(f)"$(${~words[1]} --complete "${(@)typed}" 2>/dev/null)"})
  compadd -a found || _files
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _caravan "$@"; else compdef _caravan caravan; fi
)sh",
    R"sh(function __caravan_complete
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    set -l prefix ""
    if set -l parts (string match -r -- '^(--[^=]+)=(.*)' "$last")
        set -a words $parts[2]
        set prefix $parts[2]=
        set last $parts[3]
    end
    set -l found ($words[1] --complete $words[2..] "$last" 2>/dev/null; or complete -C "__caravan_files $last")
    printf '%s\n' $prefix$found
end
complete -c caravan -f -a '(__caravan_complete)'
)sh"};

std::vector<std::string> choices_of(const Setting& setting) {
  return setting.presets.empty() ? setting.choices : preset_names(setting.presets);
}

/// `before` are the whole words after the command's name.
std::vector<std::string> candidates_in(const Command& command, std::span<const std::string> before, bool is_flag) {
  const std::vector<const Setting*> settings = command.all_settings();
  const Setting* pending = nullptr;
  int positional = 0;
  for (const std::string& word : before) {
    if (word == "=") continue;  // bash splits --flag=value in three
    if (pending == nullptr && !word.starts_with('-')) ++positional;
    const auto flag = std::ranges::find_if(settings, [&](const Setting* setting) {
      return word.starts_with('-') && !setting->is_switch() && std::ranges::count(setting->spellings(), word) > 0;
    });
    pending = flag != settings.end() ? *flag : nullptr;
  }
  if (pending != nullptr) return choices_of(*pending);
  std::vector<std::string> flags;
  for (const Setting* const setting : settings) {
    if (setting->is_positional() && !is_flag && positional-- == 0) return choices_of(*setting);
    for (const std::string& spelling : setting->spellings()) {
      if (spelling != "-h") flags.push_back(spelling);
    }
  }
  return is_flag ? flags : std::vector<std::string>();
}

std::vector<std::string> candidates(const Program& program, std::span<const std::string> before, bool is_flag) {
  if (!before.empty() && before.front() == "help") before = before.subspan(1);
  if (const Command* const command = find_command(program, before))
    return candidates_in(*command, before.subspan(split(command->name, ' ').size()), is_flag);
  if (is_flag) return {"--help", "--version"};
  std::vector<std::string> next;
  for (const Command* const command : commands_of(program)) {
    const std::vector<std::string_view> name = split(command->name, ' ');
    if (name.size() > before.size() && std::equal(before.begin(), before.end(), name.begin()))
      next.emplace_back(name[before.size()]);
  }
  return next;
}

struct CompletionRequest {
  Shell shell = Shell::Bash;
};

void list_settings(Settings& settings, CompletionRequest& request) {
  settings.group("Options");
  settings.add("SHELL", request.shell, "NAME", "{}").required();
}

ExitCode run_completion(const CompletionRequest& request) {
  print(kScripts.at(static_cast<std::size_t>(request.shell)));
  return ExitCode::Done;
}

}  // namespace

std::vector<std::string> completions(const Program& program, std::span<const std::string> words) {
  const std::string begun = words.empty() || words.back() == "=" ? "" : words.back();
  std::vector<std::string> found =
      candidates(program, words.first(words.empty() ? 0 : words.size() - 1), begun.starts_with('-'));
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(begun); });
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

Command completion_command() {
  return command("completion", "Print the script that completes commands, flags and presets in a shell",
                 "source <(caravan completion bash)", run_completion);
}

}  // namespace caravan::cli
