#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "alltoall/hop_plan.h"
#include "runtime/comm/all_to_all.h"
#include "runtime/comm/mpi_transport.h"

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

/// What the library keeps for one of the program's communicators. MPI frees it together with that.
class Communicator {
 public:
  /// All ranks of the communicator make its first call together.
  static Communicator& of(MPI_Comm communicator);

  explicit Communicator(MPI_Comm communicator);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  int size() const { return transport_.size(); }
  /// False if all ranks share a node, where there is nothing to gain.
  bool worth_it() const { return all_to_all_.has_value(); }
  bool broken() const { return transport_.broken(); }

  /// `original` makes the program's own call into MPI. Returns MPI's code for it, or success.
  int exchange(const comm::Parts& parts, const std::function<int()>& original);
  /// Makes only that call, under the deadline.
  int pass_on(const std::function<int()>& original);

 private:
  comm::MpiTransport transport_;
  std::optional<comm::AllToAll> all_to_all_;
  /// Only on the rank that reports.
  std::optional<Tally> tally_;
};

}  // namespace caravan::preload
