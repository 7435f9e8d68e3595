#include <algorithm>

#include "base/installation.h"
#include "base/machine.h"
#include "base/python.h"
#include "cli/commands.h"
#include "cli/typed_command.h"

namespace caravan::cli {
namespace {

/// A compiler that reads LibTorch's headers takes up to 2 GiB, and a login node's many cores are not all ours.
int default_jobs() {
  const int by_memory = static_cast<int>(machine_memory() / (2 * kGiB));
  return std::clamp(std::min(share_of_cores(1), by_memory), 1, 16);
}

struct InstallRequest {
  std::optional<bool> mpi;
  std::optional<int> jobs;
};

void list_settings(Settings& settings, InstallRequest& request) {
  settings.group("Options");
  settings.add("--[no-]mpi", request.mpi, "", "Run ranks as MPI processes, not threads").by_default("if MPI is found");
  settings.add("--jobs", request.jobs, "N", "Compilers to run at once")
      .range(1, 1024)
      .by_default("by cores and memory, at most 16");
}

ExitCode run_install(const InstallRequest& request) {
  if (!std::filesystem::exists(support_folder() / "source")) {
    throw RunError("this copy of Caravan is not an installed one. In its checkout, scripts/setup builds the trainer");
  }
  const int jobs = request.jobs.value_or(default_jobs());
  const char* const with_mpi = !request.mpi ? "AUTO" : *request.mpi ? "ON" : "OFF";
  run_python("caravan._install.command", {program_folder().parent_path(), with_mpi, std::to_string(jobs)});
  return ExitCode::Done;
}

}  // namespace

Command install_trainer_command() {
  return command("install-trainer", "Build the trainer against your PyTorch, and add it to this installation",
                 "caravan install-trainer --jobs 8", run_install);
}

}  // namespace caravan::cli
