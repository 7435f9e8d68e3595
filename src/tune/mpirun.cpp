#include "tune/mpirun.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/setting.h"
#include "base/stopwatch.h"
#include "base/text.h"

namespace caravan::tune {
namespace {

namespace fs = std::filesystem;

int number_in(const char* variable) {
  const std::string text = environment(variable);
  return text.empty() ? 0 : static_cast<int>(parse_count(text, variable, 0, 1 << 20));
}

/// The variables by which a process knows its place in a job. The user's own settings of MPI stay.
std::vector<std::string> unset_flags() {
  constexpr std::array kOfJob{"OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix", "OMPI_MCA_initial_wdir", "PMIX_"};
  std::vector<std::string> flags;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name = split(*entry, '=').front();
    if ((name.starts_with("OMPI_") && !name.starts_with("OMPI_MCA_")) ||
        std::ranges::any_of(kOfJob, [&](const char* start) { return name.starts_with(start); }))
      flags.push_back("--unset=" + std::string(name));
  }
  return flags;
}

}  // namespace

std::optional<OuterRanks> outer_ranks() {
  if (const int size = number_in("OMPI_COMM_WORLD_SIZE"); size > 0)
    return OuterRanks{number_in("OMPI_COMM_WORLD_RANK"), size};
  if (std::max({number_in("PMI_SIZE"), number_in("SLURM_STEP_NUM_TASKS"), number_in("WORLD_SIZE")}) > 1)
    throw InputError("tune starts each trial's ranks itself; start it once, with --launcher or --slurm");
  return std::nullopt;
}

std::string relauncher(const OuterRanks& ranks, const std::string& folder) {
  constexpr Seconds kLongestWait{120};
  const fs::path meeting =
      fs::path(folder) / fmt::format(".hosts-{:x}", std::hash<std::string>()(environment("PMIX_NAMESPACE")));
  std::error_code ignored;
  fs::create_directories(meeting, ignored);
  std::array<char, 256> own{};
  gethostname(own.data(), own.size() - 1);
  write_text(meeting / std::to_string(ranks.rank), own.data());
  if (ranks.rank > 0) return "";

  std::vector<std::string> hosts;
  const Stopwatch clock;
  for (int rank = 0; rank < ranks.size; ++rank) {
    const fs::path file = meeting / std::to_string(rank);
    while (!fs::exists(file, ignored)) {
      if (clock.elapsed() > kLongestWait)
        throw RunError("rank {} does not see --out, which all nodes must share", rank);
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    hosts.push_back(read_text(file));
  }
  fs::remove_all(meeting, ignored);
  std::vector<std::string> words = unset_flags();
  words.insert(words.begin(), "env");
  words.insert(words.end(), {"mpirun", "--host", join(hosts, ","), "-n", std::to_string(ranks.size)});
  // The outer one was allowed to.
  if (geteuid() == 0) words.emplace_back("--allow-run-as-root");
  return shell_words(words);
}

}  // namespace caravan::tune
