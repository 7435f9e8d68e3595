#include "cli/outputs.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "plan/plan_file.h"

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

struct Input {
  std::string flag;
  fs::path path;
};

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

/// Named by one of its files, or by their common prefix.
bool is_a_listed_shard(fs::path path) {
  std::error_code ignored;
  if (path.extension() == ".bin" || path.extension() == ".idx") path.replace_extension();
  return fs::exists(path.string() + ".idx", ignored) && fs::exists(path.parent_path() / "manifest.json", ignored);
}

/// The folders whose files an input stands for: itself, a config's, a shard's, or that of the model that a plan was
/// made for.
std::vector<Input> folders_of(const std::vector<Input>& inputs) {
  std::vector<Input> folders;
  std::error_code ignored;
  for (const auto& [flag, path] : inputs) {
    if (fs::is_directory(path, ignored)) {
      folders.push_back({flag, path});
    } else if (path.filename() == "config.json" || path.filename() == "tokenizer.json" || is_a_listed_shard(path)) {
      folders.push_back({flag, fs::absolute(path).parent_path()});
    } else if (flag == "--plan" && !is_read_once(path)) {
      if (const std::string model = plan::read_plan_file(path).config.folder; !model.empty())
        folders.push_back({"the model of --plan", model});
    }
  }
  return folders;
}

bool is_same(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored);
}

/// Also through a link, as in the snapshots of Hugging Face's cache.
bool holds(const fs::path& folder, const fs::path& file) {
  std::error_code failed;
  constexpr auto kOptions =
      fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator entry(folder, kOptions, failed), end; entry != end; entry.increment(failed)) {
    if (is_same(entry->path(), file)) return true;
    // A link to a folder above would lead round in circles.
    if (entry.depth() > 0 && entry->is_symlink(failed)) entry.disable_recursion_pending();
  }
  return false;
}

/// The shell turns `-o *.log` into `-o a.log b.log`.
bool may_come_from_pattern(const Arguments& arguments, const std::string& path, const std::vector<Input>& inputs) {
  const std::vector<std::string>& words = arguments.words();
  const auto pair = std::ranges::adjacent_find(words, [&](const std::string& word, const fs::path& next) {
    return word == path && next.extension() == fs::path(path).extension() &&
           std::ranges::count(inputs, next, &Input::path) > 0;
  });
  return pair != words.end();
}

void check_replacing(const Output& output, const Arguments& arguments, const std::vector<Input>& inputs) {
  const std::string& path = arguments[std::string(output.flag)];
  const auto refuse = [&](const std::string& why) {
    throw InputError("{} is {}, but that would overwrite {}; name another file", output.flag, quote(path), why);
  };
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return;
  for (const Input& input : inputs) {
    if (is_same(path, input.path)) refuse(fmt::format("an input ({})", input.flag));
  }
  // Renaming would replace it all the same.
  if ((fs::status(path, ignored).permissions() & fs::perms::owner_write) == fs::perms::none)
    refuse("a write-protected file");
  if (is_read_once(path) || fs::is_empty(path, ignored) || read_opening(path).find(output.mark) != std::string::npos)
    return;
  for (const Input& folder : folders_of(inputs)) {
    if (holds(folder.path, path)) refuse(fmt::format("an input (a file of {})", folder.flag));
  }
  const std::string extension = to_lower(fs::weakly_canonical(path).extension().string());
  if (std::ranges::count(split(output.extensions, ','), extension) == 0 ||
      may_come_from_pattern(arguments, path, inputs)) {
    refuse(fmt::format("a file that is no {} of Caravan's, and may be an input", output.what));
  }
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
    check_replacing(*output, arguments, inputs);
  }
}

}  // namespace caravan::cli
