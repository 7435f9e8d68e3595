#include "cli/hand_over.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "base/installation.h"
#include "base/text.h"
#include "base/version.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

/// Only an installed copy has its sources with it.
std::string_view trainer_builder() {
  return is_there(support_folder() / "source") ? "caravan install-trainer" : "scripts/setup";
}

/// The rest of the first line that starts with `prefix`. Empty if there is none, or no such file.
std::string line_after(const fs::path& file, std::string_view prefix) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return "";
}

/// Importing PyTorch to ask it would take seconds.
std::string torch_version(const fs::path& package) {
  const std::string literal = line_after(package / "version.py", "__version__ = ");
  return literal.size() < 2 ? "" : literal.substr(1, literal.find(literal.front(), 1) - 1);
}

/// The dynamic loader prefers LD_LIBRARY_PATH to the folder that the worker names.
fs::path as_loaded(const fs::path& library) {
  const char* const folders = std::getenv("LD_LIBRARY_PATH");
  for (const std::string_view folder : split(folders != nullptr ? folders : "", ':')) {
    if (fs::path other = folder / library.filename(); !folder.empty() && is_there(other)) return other;
  }
  return library;
}

void check_torch(const fs::path& record) {
  const std::string built = line_after(record, "torch ");
  const fs::path linked = line_after(record, "torch-library ");
  const fs::path loaded = as_loaded(linked);
  if (!is_there(loaded)) {
    throw RunError("the trainer was built against PyTorch {}, but {} is gone. Install PyTorch, then run {}", built,
                   linked.string(), trainer_builder());
  }
  std::error_code ignored;
  const bool same_place = fs::equivalent(loaded, linked, ignored);
  const fs::path package =
      same_place ? fs::path(line_after(record, "torch-package ")) : loaded.parent_path().parent_path();
  const std::string found = printable(torch_version(package));
  if (found.empty() || found == built) return;
  if (same_place) {
    throw RunError("the trainer was built against PyTorch {}, but {} now has PyTorch {}. Run {} to build it again",
                   built, package.string(), found, trainer_builder());
  }
  throw RunError(
      "the trainer was built against PyTorch {}, but LD_LIBRARY_PATH puts PyTorch {} before it. Take {} out of it, "
      "or unload the module that adds it",
      built, found, loaded.parent_path().string());
}

/// LibTorch keeps no binary interface between versions, and the loader would report that as a mangled symbol.
void check_trainer() {
  const fs::path record = support_folder() / "trainer.txt";
  const std::string built = line_after(record, "caravan ");
  if (built.empty()) return;
  if (built != version()) {
    throw RunError("this is Caravan {}, but its trainer is of Caravan {}. Run {} to build it again", version(), built,
                   trainer_builder());
  }
  check_torch(record);
}

}  // namespace

void hand_over(const std::vector<std::string>& words) {
  const std::string worker = program_folder() / "caravan-worker";
  if (!is_there(worker)) {
    throw RunError("{} needs the trainer, but only the planner is here. Run {} to build it against PyTorch",
                   words.front(), trainer_builder());
  }
  check_trainer();

  // By default an OpenMP thread spins for milliseconds, on a core that the thread it waits for may need. The library
  // reads this as it loads, so the worker cannot set it for itself.
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) setenv("GOMP_SPINCOUNT", "1000", /*replace=*/0);

  std::vector<const char*> argv{worker.c_str()};
  for (const std::string& word : words) argv.push_back(word.c_str());
  argv.push_back(nullptr);
  execv(worker.c_str(), const_cast<char* const*>(argv.data()));
  throw RunError("cannot start {}: {}", worker, std::generic_category().message(errno));
}

}  // namespace caravan::cli
