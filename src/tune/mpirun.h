#pragma once

#include <optional>
#include <string>

// `mpirun caravan tune`. A rank can start MPI only once, so the first starts each trial with an mpirun of its own, on
// the same hosts, and the others leave.
namespace caravan::tune {

struct OuterRanks {
  int rank = 0;
  int size = 0;
};

/// Nothing unless Open MPI started this program. Refuses several ranks of any other launcher.
std::optional<OuterRanks> outer_ranks();

/// Every rank calls it with one folder. The first gets the shell words that start as many ranks in the same places.
std::string relauncher(const OuterRanks& ranks, const std::string& folder);

}  // namespace caravan::tune
