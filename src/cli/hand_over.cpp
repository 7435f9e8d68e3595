#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "cli/commands.h"

namespace caravan::cli {

void hand_over(const Arguments& arguments) {
  // By default an OpenMP thread spins for milliseconds, on a core that the thread it waits for may need. The library
  // reads this as it loads, so the worker cannot set it for itself.
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) setenv("GOMP_SPINCOUNT", "1000", /*replace=*/0);

  const std::string worker = std::filesystem::read_symlink("/proc/self/exe").replace_filename("caravan-worker");
  std::vector<const char*> argv{worker.c_str()};
  for (const std::string& word : arguments.words()) argv.push_back(word.c_str());
  argv.push_back(nullptr);
  execv(worker.c_str(), const_cast<char* const*>(argv.data()));

  if (errno != ENOENT) throw RunError("cannot start {}: {}", worker, std::generic_category().message(errno));
  throw RunError(
      "{} needs the trainer, but this build has only the planner. Run scripts/setup to install PyTorch and "
      "MPI and build it",
      arguments.words().front());
}

}  // namespace caravan::cli
