// MPI_Alltoall and MPI_Alltoallv, for programs that are not changed or rebuilt. MPI's own stay within reach under
// their PMPI names.
#include <mpi.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "runtime/preload/communicator.h"
#include "runtime/preload/device_memory.h"

namespace caravan::preload {
namespace {

std::size_t size_of(MPI_Datatype type) {
  MPI_Count size = 0;
  MPI_Type_size_x(type, &size);
  return size;
}

/// Values of a predefined type without gaps, in host memory. Displacements may lead far from the address that the
/// program gave, so a block is asked for its own.
template <typename Block>
bool is_plain(const std::vector<Block>& blocks, MPI_Datatype type) {
  const auto used = std::ranges::find_if_not(blocks, &Block::empty);
  int integers = 0;
  int addresses = 0;
  int types = 0;
  int combiner = 0;
  MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
  MPI_Aint lower = 0;
  MPI_Aint extent = 0;
  MPI_Type_get_extent(type, &lower, &extent);
  return combiner == MPI_COMBINER_NAMED && size_of(type) == static_cast<std::size_t>(extent) &&
         (used == blocks.end() || !is_device_memory(used->data()));
}

/// What MPI requires to be the same on all ranks, so each may decide it alone, and what MPI has to report as an error.
bool is_left_to_mpi(const void* input, MPI_Datatype sent, MPI_Datatype received, MPI_Comm communicator) {
  if (input == MPI_IN_PLACE || communicator == MPI_COMM_NULL) return true;
  if (sent == MPI_DATATYPE_NULL || received == MPI_DATATYPE_NULL) return true;
  int between_groups = 0;
  MPI_Comm_test_inter(communicator, &between_groups);
  return between_groups != 0;
}

/// No exception may reach a C program: errors go to the communicator's handler, as MPI's own do.
template <typename Describe>
int exchange(MPI_Comm communicator, const std::function<int()>& original, Describe describe) {
  try {
    Communicator& state = Communicator::of(communicator);
    return state.worth_it() ? state.exchange(describe(state.size()), original) : state.pass_on(original);
  } catch (const std::exception& error) {
    int rank = 0;
    MPI_Comm_rank(communicator, &rank);
    static_cast<void>(std::fputs(fmt::format("caravan: rank {}: {}\n", rank, error.what()).c_str(), stderr));
    MPI_Comm_call_errhandler(communicator, MPI_ERR_OTHER);
    return MPI_ERR_OTHER;
  }
}

template <typename Byte>
std::vector<std::span<Byte>> cut(Byte* buffer, const int* counts, const int* offsets, MPI_Datatype type, int ranks) {
  const auto size = static_cast<std::ptrdiff_t>(size_of(type));
  std::vector<std::span<Byte>> blocks;
  blocks.reserve(ranks);
  for (int i = 0; i < ranks; ++i) {
    if (counts[i] < 0) throw RunError("MPI_Alltoallv: the count for rank {} is {}", i, counts[i]);
    blocks.emplace_back(buffer + offsets[i] * size, counts[i] * size);
  }
  return blocks;
}

}  // namespace
}  // namespace caravan::preload

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" int MPI_Alltoall(const void* input, int sent, MPI_Datatype sent_type, void* output, int received,
                            MPI_Datatype received_type, MPI_Comm communicator) {
  using namespace caravan::preload;
  const auto original = [&] {
    return PMPI_Alltoall(input, sent, sent_type, output, received, received_type, communicator);
  };
  if (is_left_to_mpi(input, sent_type, received_type, communicator) || sent <= 0 || received <= 0) return original();
  const std::size_t block = sent * size_of(sent_type);
  if (block == 0) return original();
  return exchange(communicator, original, [&](int ranks) {
    if (block != received * size_of(received_type)) {
      throw caravan::RunError("MPI_Alltoall sends {} bytes to each rank, but expects {} from each", block,
                              received * size_of(received_type));
    }
    auto parts = caravan::comm::Parts::of_equal_blocks(input, output, ranks, block);
    // MPI forbids one buffer for both, but some libraries put up with it. Tuning, which repeats the call, would not.
    parts.withheld = input == output || !is_plain(parts.out, sent_type) || !is_plain(parts.in, received_type);
    return parts;
  });
}

extern "C" int MPI_Alltoallv(const void* input, const int* sent, const int* sent_at, MPI_Datatype sent_type,
                             void* output, const int* received, const int* received_at, MPI_Datatype received_type,
                             MPI_Comm communicator) {
  using namespace caravan::preload;
  const auto original = [&] {
    return PMPI_Alltoallv(input, sent, sent_at, sent_type, output, received, received_at, received_type, communicator);
  };
  const bool complete = sent != nullptr && sent_at != nullptr && received != nullptr && received_at != nullptr;
  if (!complete || is_left_to_mpi(input, sent_type, received_type, communicator)) return original();
  return exchange(communicator, original, [&](int ranks) {
    caravan::comm::Parts parts{.out = cut(static_cast<const std::byte*>(input), sent, sent_at, sent_type, ranks),
                               .in = cut(static_cast<std::byte*>(output), received, received_at, received_type, ranks)};
    parts.withheld = !is_plain(parts.out, sent_type) || !is_plain(parts.in, received_type);
    return parts;
  });
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
