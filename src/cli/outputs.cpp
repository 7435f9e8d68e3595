#include "cli/outputs.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "plan/replacing.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;

using plan::Input;

std::vector<Input> inputs_of(const Command& command, const Arguments& arguments) {
  std::vector<Input> inputs;
  for (const Setting& setting : command.settings()) {
    const std::vector<std::string>* const values = arguments.find(setting.flag());
    if (values == nullptr || !setting.is_input) continue;
    for (const std::string& value : *values) {
      for (const std::string_view word : setting.holds_flags ? split(value, ' ') : std::vector<std::string_view>{value})
        inputs.push_back({setting.flag(), word == "-" ? "/dev/stdin" : word});
    }
  }
  return inputs;
}

}  // namespace

void check_outputs(const Command& command, const Arguments& arguments, const std::optional<std::string>& job_file) {
  std::vector<Input> inputs = inputs_of(command, arguments);
  if (job_file) inputs.push_back({"--job", *job_file});
  std::map<fs::path, std::string> flags;
  for (const Setting& setting : command.settings()) {
    if (!setting.output || !arguments.has(setting.flag())) continue;
    const std::string& path = arguments.find(setting.flag())->front();
    // A run's output may lie in a folder that it has yet to make.
    if (!arguments.has("--out") || path.empty()) check_writable(path);
    std::error_code failed;
    const fs::path place = fs::weakly_canonical(fs::absolute(path), failed);
    const auto [other, is_new] = flags.emplace(failed ? fs::path(path) : place, setting.flag());
    if (!is_new)
      throw InputError("{} and {} are both {}, but must be different files", other->second, setting.flag(),
                       quote(path));
    check_replacing(setting.flag(), path, *setting.output, inputs, arguments.words);
  }
}

}  // namespace caravan::cli
