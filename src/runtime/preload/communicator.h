#pragma once

#include <mpi.h>

#include <functional>
#include <optional>

#include "runtime/comm/all_to_all.h"
#include "runtime/comm/mpi_transport.h"
#include "runtime/preload/tally.h"

namespace caravan::preload {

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
