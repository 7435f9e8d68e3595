#include "runtime/comm/mpi_transport.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <thread>

#include "base/error.h"
#include "runtime/comm/waiting.h"

namespace caravan::comm {
namespace {

using namespace std::chrono_literals;

std::string error_text(int code) {
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  return text;
}

/// A run of bytes as one MPI datatype, of any length, although MPI counts in ints.
class ByteRun {
 public:
  explicit ByteRun(std::size_t size) {
    constexpr int kPiece = 1 << 30;
    MPI_Datatype piece = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(kPiece, MPI_BYTE, &piece);
    const std::array counts{static_cast<int>(size / kPiece), static_cast<int>(size % kPiece)};
    const std::array offsets{MPI_Aint{0}, static_cast<MPI_Aint>(size - size % kPiece)};
    const std::array<MPI_Datatype, 2> types{piece, MPI_BYTE};
    if (size <= INT_MAX) {
      MPI_Type_contiguous(static_cast<int>(size), MPI_BYTE, &type_);
    } else {
      MPI_Type_create_struct(2, counts.data(), offsets.data(), types.data(), &type_);
    }
    MPI_Type_commit(&type_);
    MPI_Type_free(&piece);
  }
  ByteRun(const ByteRun&) = delete;
  ByteRun& operator=(const ByteRun&) = delete;
  ~ByteRun() { MPI_Type_free(&type_); }

  MPI_Datatype type() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

/// Counts and displacements, in rows.
template <typename Blocks>
std::pair<std::vector<int>, std::vector<int>> in_rows(const Blocks& blocks, std::size_t row_bytes) {
  std::vector<int> counts;
  std::vector<int> offsets;
  for (const auto& block : blocks) {
    counts.push_back(static_cast<int>(block.size() / row_bytes));
    offsets.push_back(static_cast<int>((block.data() - blocks.front().data()) / row_bytes));
  }
  return {counts, offsets};
}

/// By the profiling names, so that it stays the library's own even where Caravan's is preloaded.
int vendor_all_to_all(const Parts& parts, MPI_Comm communicator) {
  const void* const input = parts.out.front().data();
  void* const output = parts.in.front().data();
  if (parts.equal && parts.out.front().size() <= INT_MAX) {
    const auto size = static_cast<int>(parts.out.front().size());
    return PMPI_Alltoall(input, size, MPI_BYTE, output, size, MPI_BYTE, communicator);
  }
  const ByteRun row(parts.row_bytes);
  const auto [sent, sent_at] = in_rows(parts.out, parts.row_bytes);
  const auto [received, received_at] = in_rows(parts.in, parts.row_bytes);
  return PMPI_Alltoallv(input, sent.data(), sent_at.data(), row.type(), output, received.data(), received_at.data(),
                        row.type(), communicator);
}

}  // namespace

struct MpiTransport::Pending : Transfer {
  using Transfer::Transfer;

  void finish(int code, MPI_Status status) {
    int kind = MPI_SUCCESS;
    if (code != MPI_SUCCESS) MPI_Error_class(code, &kind);
    if (kind == MPI_ERR_TRUNCATE) {
      error = fmt::format("expected {} bytes, but more were sent", size);
    } else if (kind != MPI_SUCCESS) {
      error = error_text(code);
    } else if (!sending && size <= INT_MAX) {
      int count = 0;
      MPI_Get_count(&status, MPI_BYTE, &count);
      moved = count;
    } else if (!sending) {
      MPI_Count count = 0;
      MPI_Get_elements_x(&status, ByteRun(size).type(), &count);
      moved = count;
    }
    done = true;
  }

  MPI_Request request = MPI_REQUEST_NULL;
};

MpiTransport::MpiTransport(MPI_Comm communicator, Seconds timeout) : Transport(timeout), watchdog_(timeout) {
  // A duplicate would take on the owner's attributes, and hints such as the one that lets messages overtake.
  int code = MPI_SUCCESS;
  call("start", [&] { code = MPI_Comm_split(communicator, 0, 0, &communicator_); });
  if (code != MPI_SUCCESS) throw RunError("MPI could not copy the communicator: {}", error_text(code));
  MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
  int rank = 0;
  MPI_Comm_rank(communicator_, &rank);
  MPI_Comm_size(communicator_, &size_);
  rank_ = Rank(rank);
  char name[MPI_MAX_PROCESSOR_NAME];
  int length = 0;
  MPI_Get_processor_name(name, &length);
  host_.assign(name, length);
}

MpiTransport::~MpiTransport() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized != 0 || broken_) return;
  for (MPI_Comm& subgroup : subgroups_) MPI_Comm_free(&subgroup);
  MPI_Comm_free(&communicator_);
}

void MpiTransport::call(std::string_view what, const std::function<void()>& blocking) {
  const std::lock_guard lock(mutex_);
  watchdog_.guard(what, blocking);
}

Vendor MpiTransport::vendor(const std::vector<Rank>& members) {
  std::vector<int> ranks(members.size());
  std::ranges::transform(members, ranks.begin(), &Rank::value);
  MPI_Comm subgroup = MPI_COMM_NULL;
  int formed = MPI_SUCCESS;
  call("form a group", [&] {
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group some = MPI_GROUP_NULL;
    MPI_Comm_group(communicator_, &all);
    MPI_Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &some);
    formed = MPI_Comm_create_group(communicator_, some, 0, &subgroup);
    if (formed == MPI_SUCCESS) MPI_Comm_set_errhandler(subgroups_.emplace_back(subgroup), MPI_ERRORS_RETURN);
    MPI_Group_free(&some);
    MPI_Group_free(&all);
  });
  if (formed != MPI_SUCCESS) throw RunError("MPI could not form a group: {}", error_text(formed));
  return [this, subgroup](const Parts& parts) {
    int code = MPI_SUCCESS;
    call("join an all-to-all", [&] { code = vendor_all_to_all(parts, subgroup); });
    if (code != MPI_SUCCESS) throw RunError("MPI's all-to-all failed: {}", error_text(code));
  };
}

std::shared_ptr<Transfer> MpiTransport::start(const Message& message) {
  auto pending = std::make_shared<Pending>(message);
  const auto post = [&](int count, MPI_Datatype type) {
    const int peer = message.peer.value();
    const int tag = message.tag.value();
    return message.sending ? MPI_Isend(message.data, count, type, peer, tag, communicator_, &pending->request)
                           : MPI_Irecv(message.data, count, type, peer, tag, communicator_, &pending->request);
  };
  const std::lock_guard lock(mutex_);
  if (broken_) throw RunError("an earlier message failed, so no more can be sent");
  const int code =
      message.size <= INT_MAX ? post(static_cast<int>(message.size), MPI_BYTE) : post(1, ByteRun(message.size).type());
  if (code != MPI_SUCCESS) pending->finish(code, {});
  return pending;
}

void MpiTransport::look_after(const std::shared_ptr<Transfer>& transfer) {
  const std::lock_guard lock(mutex_);
  open_.push_back(std::static_pointer_cast<Pending>(transfer));
  work_.notify_one();
}

bool MpiTransport::test(Pending& pending) const {
  if (pending.done || broken_) return pending.done;
  int ended = 0;
  MPI_Status status;
  const int code = MPI_Test(&pending.request, &ended, &status);
  if (ended != 0 || code != MPI_SUCCESS) pending.finish(code, status);
  return pending.done;
}

void MpiTransport::await(Transfer& transfer) {
  auto& pending = static_cast<Pending&>(transfer);
  if (std::isinf(timeout().value())) {
    MPI_Status status;
    const int code = MPI_Wait(&pending.request, &status);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
    return pending.finish(code, status);
  }
  Stopwatch stopwatch;
  for (Seconds waited; waited < timeout() && !broken_; waited += std::min(stopwatch.lap(), kSlice)) {
    if (const std::lock_guard lock(mutex_); test(pending)) break;
    pause_between_polls(waited);
  }
}

void MpiTransport::abandon(Transfer& transfer) {
  const std::lock_guard lock(mutex_);
  broken_ = true;
  auto& pending = static_cast<Pending&>(transfer);
  if (!pending.done && !pending.sending) MPI_Cancel(&pending.request);
}

void MpiTransport::serve() {
  // Polling takes time from the rank's computing, so it is done just often enough to keep a link full.
  // A receive may stay open for long with nothing coming, but a send has bytes to move.
  const std::atomic<bool> never = false;
  work_in_background(&never);
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    std::erase_if(open_, [&](const auto& pending) { return test(*pending) || broken_; });
    if (open_.empty()) {
      work_.wait(lock);
    } else {
      work_.wait_for(lock,
                     std::ranges::any_of(open_, [](const auto& pending) { return pending->sending; }) ? 400us : 1000us);
    }
  }
}

void MpiTransport::stop_serving() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  work_.notify_one();
}

}  // namespace caravan::comm
