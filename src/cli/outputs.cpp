#include "cli/outputs.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "plan/replacing.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;

struct Output {
  std::string flag;
  /// Empty for all that no earlier row names.
  std::string_view command;
  std::string_view what;
  /// The usual extensions, with commas.
  std::string_view extensions;
  /// What each such file that Caravan writes has near its start.
  std::string_view mark;
};

const Output kOutputs[] = {
    {"--output", "", "plan", ".json", R"("format": "caravan-plan")"},
    {"--html", "", "page", ".html,.htm", R"(content="default-src 'none'; style-src 'unsafe-inline';)"},
    {"--trace", "", "trace", ".json", R"({"displayTimeUnit":"ms","otherData":)"},
};

/// Null for an input, and for the folders of `tokenize` and `train`, which guard their own.
std::optional<Output> output_of(const Command& command, const Option& option) {
  if (option.output)
    return Output{option.flag(), "", option.output->what, option.output->extensions, option.output->mark};
  if (option.binding.field != nullptr) return std::nullopt;
  const auto* const found = std::ranges::find_if(kOutputs, [&](const Output& output) {
    return output.flag == option.flag() && (output.command.empty() || output.command == command.name);
  });
  return found == std::end(kOutputs) || option.placeholder == "DIR" ? std::nullopt : std::optional(*found);
}

bool names_input(const Option& option) {
  if (option.binding.field != nullptr) return option.is_input;
  const std::string key = option.flag();
  if (key == "--output" || key == "--out" || key == "--storage") return false;
  const auto is_called = [&](std::string_view start) { return option.placeholder.starts_with(start); };
  return key == "--framework" || key == "--compare" ||
         std::ranges::any_of(std::array{"PATH", "FILE", "DIR", "MODEL", "PLAN"}, is_called);
}

using plan::Input;

std::vector<Input> inputs_of(const Command& command, const Arguments& arguments) {
  std::vector<Input> inputs;
  for (const Option& option : command.options()) {
    const std::string key = option.flag();
    if (!arguments.has(key) || !names_input(option) || output_of(command, option)) continue;
    for (const std::string& value : option.takes_words() ? arguments.list(key) : std::vector{arguments[key]}) {
      if (key == "--compare") {
        for (const std::string_view word : split(value, ' ')) inputs.push_back({key, word});
      } else {
        inputs.push_back({key, value == "-" ? "/dev/stdin" : value});
      }
    }
  }
  return inputs;
}

}  // namespace

void check_outputs(const Command& command, const Arguments& arguments, const std::optional<std::string>& job_file) {
  std::vector<Input> inputs = inputs_of(command, arguments);
  if (job_file) inputs.push_back({job_option().name, *job_file});
  std::map<fs::path, std::string> flags;
  for (const Option& option : command.options()) {
    const std::optional<Output> output = output_of(command, option);
    if (!output || !arguments.has(option.flag())) continue;
    const std::string& path = arguments[option.flag()];
    // A run's output may lie in a folder that it has yet to make.
    if (!arguments.has("--out") || path.empty()) check_writable(path);
    std::error_code failed;
    const fs::path place = fs::weakly_canonical(fs::absolute(path), failed);
    const auto [other, is_new] = flags.emplace(failed ? fs::path(path) : place, output->flag);
    if (!is_new)
      throw InputError("{} and {} are both {}, but must be different files", other->second, output->flag, quote(path));
    check_replacing(output->flag, path, {output->what, output->extensions, output->mark}, inputs, arguments.words());
  }
}

}  // namespace caravan::cli
