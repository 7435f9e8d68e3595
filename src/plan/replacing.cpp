#include "plan/replacing.h"

#include <algorithm>

#include "base/files.h"
#include "plan/plan_file.h"

namespace caravan::plan {
namespace {

namespace fs = std::filesystem;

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
      if (const std::string model = read_plan_file(path).config.folder; !model.empty())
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
bool may_come_from_pattern(const std::vector<std::string>& words, const std::string& path,
                           const std::vector<Input>& inputs) {
  const auto pair = std::ranges::adjacent_find(words, [&](const std::string& word, const fs::path& next) {
    return word == path && next.extension() == fs::path(path).extension() &&
           std::ranges::count(inputs, next, &Input::path) > 0;
  });
  return pair != words.end();
}

}  // namespace

std::vector<Input> inputs_of(const Settings& settings) {
  std::vector<Input> inputs;
  for (const Setting& setting : settings) {
    if (!setting.is_input || !setting.is_given()) continue;
    for (const std::string& path : setting.typed_value()) inputs.push_back({setting.flag(), path});
  }
  return inputs;
}

void check_replacing(const std::string& flag, const std::string& path, const OutputKind& kind,
                     const std::vector<Input>& inputs, const std::vector<std::string>& words) {
  const auto refuse = [&](const std::string& why) {
    throw InputError("{} is {}, but that would overwrite {}; name another file", flag, quote(path), why);
  };
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return;
  for (const Input& input : inputs) {
    if (is_same(path, input.path)) refuse(fmt::format("an input ({})", input.flag));
  }
  // Renaming would replace it all the same.
  if ((fs::status(path, ignored).permissions() & fs::perms::owner_write) == fs::perms::none)
    refuse("a write-protected file");
  if (is_read_once(path) || fs::is_empty(path, ignored) || read_opening(path).find(kind.mark) != std::string::npos)
    return;
  for (const Input& folder : folders_of(inputs)) {
    if (holds(folder.path, path)) refuse(fmt::format("an input (a file of {})", folder.flag));
  }
  const std::string extension = to_lower(fs::weakly_canonical(path).extension().string());
  if (std::ranges::count(split(kind.extensions, ','), extension) == 0 || may_come_from_pattern(words, path, inputs)) {
    refuse(fmt::format("a file that is no {} of Caravan's, and may be an input", kind.what));
  }
}

}  // namespace caravan::plan
