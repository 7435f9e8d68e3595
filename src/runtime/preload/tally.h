#pragma once

#include <cstdint>
#include <map>

#include "alltoall/hop_plan.h"

namespace caravan::preload {

/// Counts a communicator's calls by algorithm, and prints them when it goes or MPI is finalised, whichever is first.
class Tally {
 public:
  Tally();
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally();

  void count(alltoall::Algorithm algorithm) { ++calls_[algorithm]; }
  void print_and_clear();

 private:
  std::map<alltoall::Algorithm, std::int64_t> calls_;
};

}  // namespace caravan::preload
