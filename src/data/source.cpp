#include "data/source.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/units.h"
#include "data/file_kinds.h"

namespace caravan::data {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Knows a file under any of its names.
class FileSet {
 public:
  /// Whether it exists and is new.
  bool insert(const std::string& path) {
    const auto identity = identity_of(path);
    return identity && identities_.insert(*identity).second;
  }
  bool contains(const std::string& path) const {
    const auto identity = identity_of(path);
    return identity && identities_.contains(*identity);
  }

 private:
  using Identity = std::pair<dev_t, ino_t>;

  static std::optional<Identity> identity_of(const std::string& path) {
    struct stat status {};
    return stat(path.c_str(), &status) == 0 ? std::optional(Identity(status.st_dev, status.st_ino)) : std::nullopt;
  }

  std::set<Identity> identities_;
};

/// A file, a shard's .bin, or a folder with a manifest.
struct Entry {
  std::string path;
  /// Below the path that the user named; empty for that path itself.
  fs::path inner;
  std::optional<Manifest> manifest;

  bool is_tokenized() const { return manifest || is_of_a_shard(path); }
  const std::string& first_file() const { return manifest ? manifest->shards.front().tokens : path; }
};
using Entries = std::vector<Entry>;

/// Removes those that `unwanted` picks, and returns their paths.
template <typename Unwanted>
std::vector<std::string> take_out(Entries& entries, Unwanted unwanted) {
  std::vector<std::string> paths;
  std::erase_if(entries, [&](const Entry& entry) {
    const bool goes = unwanted(entry);
    if (goes) paths.push_back(entry.path);
    return goes;
  });
  return paths;
}

void walk(const fs::path& folder, const fs::path& inner, FileSet& seen, Entries& entries) {
  if (auto manifest = read_manifest(folder)) return entries.push_back({folder, inner, std::move(manifest)});
  std::vector<std::string> names;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error))
    names.push_back(entry.path().filename());
  if (error) throw InputError("cannot read {}: {}", folder.string(), error.message());
  std::ranges::sort(names);
  for (const std::string& name : names) {
    if (name.starts_with('.') || is_among(name, {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"})) continue;
    const fs::path path = folder / name;
    const fs::path ids = fs::path(path).replace_extension(".bin");
    if (fs::is_directory(path, error)) {
      if (seen.insert(path)) walk(path, inner / name, seen, entries);
    } else if ((path.extension() != ".idx" && path.extension() != ".mask") || !is_there(ids)) {
      entries.push_back({path, inner / name});
    }
  }
}

/// What lies beside a data set's records, as the Hub, `datasets` and Spark leave it.
bool describes_data(const Entry& entry) {
  const std::string name = to_lower(entry.inner.filename().string());
  return is_among(name, {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "_success"}) ||
         (holds_prose(name) && is_among(fs::path(name).stem().string(), {"readme", "license", "licence", "notice"}));
}

enum class Split { Unnamed, Training, Validation, Test };

/// What the name of a file or a folder says.
struct SplitName {
  Split split = Split::Unnamed;
  /// Without numbers and endings: "wiki" for wiki.valid.txt.
  std::string other_words;
};

/// By the words of `datasets` (data_files.py), and their like.
SplitName split_named(fs::path name) {
  if (is_compressed(name)) name.replace_extension();
  if (holds_prose(name) || holds_records(name) || is_of_a_shard(name)) name.replace_extension();
  std::string letters = to_lower(name.string());
  std::ranges::replace_if(
      letters, [](unsigned char c) { return c < 0x80 && std::isalpha(c) == 0; }, ' ');
  SplitName found;
  for (std::string_view word : split(letters, ' ')) {
    if (word.ends_with("set")) word.remove_suffix(3);
    if (is_among(word, {"train", "training"})) {
      found.split = Split::Training;
    } else if (is_among(word, {"validation", "valid", "val", "dev"})) {
      if (found.split == Split::Unnamed) found.split = Split::Validation;
    } else if (is_among(word, {"test", "testing", "eval", "evaluation", "holdout", "heldout"})) {
      if (found.split == Split::Unnamed) found.split = Split::Test;
    } else if (word != "of") {
      found.other_words += word;
    }
  }
  return found;
}

/// Which split each of a folder's entries is of.
class Splits {
 public:
  explicit Splits(const Entries& entries) {
    for (const Entry& entry : entries) {
      for (const fs::path& name : entry.inner) {
        if (SplitName named = split_named(name); named.split == Split::Training)
          beside_training_.insert(std::move(named.other_words));
      }
    }
  }

  /// A name surely holds its files out if it has no other words, or just those of a name for training. Otherwise it
  /// may be a title, as the-turing-test.txt is, which it is taken for inside train/, and for text in a plain folder.
  Split of(const Entry& entry) const {
    const bool may_be_title = !beside_training_.contains("") && !entry.is_tokenized() && !holds_records(entry.path);
    Split outer = Split::Unnamed;
    for (const fs::path& name : entry.inner) {
      const auto [split, other_words] = split_named(name);
      if (split == Split::Unnamed) continue;
      const bool is_sure = other_words.empty() || beside_training_.contains(other_words);
      if (split != Split::Training && (is_sure || (outer == Split::Unnamed && !may_be_title))) return split;
      if (split == Split::Training) outer = split;
    }
    return outer;
  }

  bool has_training() const { return beside_training_.contains(""); }

 private:
  std::set<std::string> beside_training_;
};

void choose_split(const Selection& selection, const Splits& splits, Entries& entries, Source& source) {
  if (selection.for_validation) {
    if (std::ranges::none_of(entries, [&](const Entry& entry) { return splits.of(entry) == Split::Validation; }))
      return;
    const auto others = take_out(entries, [&](const Entry& entry) { return splits.of(entry) != Split::Validation; });
    if (!others.empty())
      source.warnings.push_back(fmt::format("--validation leaves out {}, by their names", some_of(others)));
    return;
  }
  const auto others = take_out(entries, [&](const Entry& entry) {
    const Split named = splits.of(entry);
    return named == Split::Validation || named == Split::Test;
  });
  if (others.empty()) return;
  const std::string text = fmt::format(
      "files for validation or tests stay out of training: {}. To train on one, name it in --data", some_of(others));
  if (entries.empty()) throw InputError("the folder {} holds nothing else, and {}", source.path, text);
  source.warnings.push_back(text);
}

Entries list_folder(const Selection& selection, Source& source) {
  FileSet seen;
  seen.insert(source.path);
  seen.insert(selection.output);
  Entries entries;
  walk(source.path, {}, seen, entries);
  const Splits splits(entries);
  if (splits.has_training() || std::ranges::any_of(entries, [](const Entry& entry) {
        return entry.is_tokenized() || holds_records(entry.path);
      })) {
    if (const auto cards = take_out(entries, describes_data); !cards.empty())
      source.warnings.push_back(fmt::format("what only describes the data is left out: {}", some_of(cards)));
  }
  if (entries.empty()) throw InputError("the folder {} holds no data", source.path);
  choose_split(selection, splits, entries, source);
  return entries;
}

Entries list_path(const Selection& selection, Source& source) {
  const std::string& path = source.path;
  if (std::error_code ignored; fs::is_directory(path, ignored)) return list_folder(selection, source);
  if (!is_there(path) && (is_there(path + ".idx") || is_there(path + ".bin"))) return {{path + ".bin"}};
  const InputFile readable(path);
  return {{is_of_a_shard(path) ? fs::path(path).replace_extension(".bin").string() : path}};
}

/// A shell's pattern may have named them.
void warn_of_named_tests(const std::vector<std::string>& paths, const FileSet& held_out, Source& source) {
  std::vector<std::string> tests;
  bool has_splits = false;
  for (const std::string& path : paths) {
    const Split named = split_named(fs::path(path).filename()).split;
    has_splits = has_splits || named == Split::Training;
    if ((named == Split::Validation || named == Split::Test) && !held_out.contains(path)) tests.push_back(path);
  }
  if (!has_splits || tests.empty()) return;
  source.warnings.push_back(
      fmt::format("--data names {}, which is therefore trained on. Name the folder to keep validation and tests out",
                  some_of(tests)));
}

ShardFiles shard_at(const std::string& prefix) {
  if (!is_there(prefix + ".idx") && is_there(prefix + ".bin"))
    throw InputError("{0}.bin has no index: a shard is a pair, and {0}.idx is missing", prefix);
  return {prefix + ".bin", prefix + ".idx", is_there(prefix + ".mask") ? prefix + ".mask" : ""};
}

void fill(Source& source, const Entries& entries) {
  std::vector<std::string> unread;
  for (const Entry& entry : entries) {
    if (entry.manifest) {
      source.shards.insert(source.shards.end(), entry.manifest->shards.begin(), entry.manifest->shards.end());
      source.manifests.push_back(*entry.manifest);
    } else if (is_of_a_shard(entry.path)) {
      source.shards.push_back(shard_at(fs::path(entry.path).replace_extension()));
    } else if (entry.inner.empty() || holds_records(entry.path) || holds_prose(entry.path)) {
      refuse_other_formats(entry.path);
      source.texts.push_back(entry.path);
    } else {
      unread.push_back(entry.path);
    }
  }
  if (!unread.empty()) {
    throw InputError(
        "the folder {} holds {} of no kind that is read from a folder: {}. Move them out, or name the "
        "files to read in --data, where any text is taken",
        source.path, counted(std::ssize(unread), "file"), some_of(unread));
  }
  if (source.shards.empty() || source.texts.empty()) return;
  throw InputError(
      "the folder {} holds shards, such as {}, and texts that they may have been made of: {}. Name those "
      "that are meant in --data",
      source.path, source.shards.front().tokens, some_of(source.texts));
}

}  // namespace

std::string some_of(const std::vector<std::string>& names) {
  constexpr std::ptrdiff_t kShown = 8;
  if (std::ssize(names) <= kShown) return join(names);
  return fmt::format("{} and {} more", join(std::vector(names.begin(), names.begin() + kShown)),
                     with_commas(std::ssize(names) - kShown));
}

std::vector<Source> find_sources(const std::vector<std::string>& paths, const Selection& selection) {
  FileSet held_out;
  for (const std::string& path : selection.held_out) held_out.insert(path);
  const auto is_held_out = [&](const Entry& entry) { return held_out.contains(entry.first_file()); };
  std::vector<std::pair<Source, Entries>> found;
  bool has_others = false;
  for (const std::string& path : paths) {
    auto& [source, entries] = found.emplace_back(Source{path}, Entries{});
    entries = list_path(selection, source);
    has_others = has_others || !std::ranges::all_of(entries, is_held_out);
  }
  std::vector<Source> sources;
  for (auto& [source, entries] : found) {
    if (const auto gone = has_others ? take_out(entries, is_held_out) : std::vector<std::string>{}; !gone.empty())
      source.warnings.push_back(fmt::format("the files of --validation stay out of training: {}", some_of(gone)));
    fill(source, entries);
    if (sources.empty() || !sources.back().shards.empty() || !source.shards.empty()) {
      sources.push_back(std::move(source));
      continue;
    }
    Source& before = sources.back();
    before.texts.insert(before.texts.end(), source.texts.begin(), source.texts.end());
    before.warnings.insert(before.warnings.end(), source.warnings.begin(), source.warnings.end());
  }
  if (!sources.empty() && !selection.for_validation) warn_of_named_tests(paths, held_out, sources.front());
  return sources;
}

Source find_source(const std::string& path, const Selection& selection) {
  return find_sources({path}, selection).front();
}

std::vector<std::string> files_of(const std::vector<Source>& sources) {
  std::vector<std::string> files;
  for (const Source& source : sources) {
    files.insert(files.end(), source.texts.begin(), source.texts.end());
    for (const ShardFiles& shard : source.shards) files.push_back(shard.tokens);
  }
  return files;
}

}  // namespace caravan::data
