#include "comm/mpi_transport.h"

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/stopwatch.h"
#include "comm/deadline.h"

namespace caravan::comm {
namespace {

using namespace std::chrono_literals;

/// MPI counts in ints, so a long message travels in pieces.
constexpr std::size_t kLargestPiece = std::size_t{1} << 30U;

std::string error_text(int code) {
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(code, text, &length);
  return text;
}

/// The MPI requests that are under way. Only the communication thread uses it.
class InFlight {
 public:
  explicit InFlight(MPI_Comm world) : world_(world) {}

  bool empty() const { return requests_.empty(); }

  void post(const std::shared_ptr<Transfer>& transfer) {
    std::size_t offset = 0;
    do {
      const auto size = static_cast<int>(std::min(kLargestPiece, transfer->size - offset));
      std::byte* const data = transfer->data + offset;
      const int peer = transfer->peer.value();
      MPI_Request* const request = &requests_.emplace_back(MPI_REQUEST_NULL);
      const int code = transfer->sending
                           ? MPI_Isend(data, size, MPI_BYTE, peer, transfer->tag.value(), world_, request)
                           : MPI_Irecv(data, size, MPI_BYTE, peer, transfer->tag.value(), world_, request);
      if (code != MPI_SUCCESS) transfer->error = error_text(code);
      pieces_.push_back({transfer, size});
      offset += size;
    } while (offset < transfer->size);
  }

  /// Makes progress, and returns the transfers that have ended.
  std::vector<std::shared_ptr<Transfer>> poll() {
    indices_.resize(requests_.size());
    statuses_.resize(requests_.size());
    int count = 0;
    const int code =
        MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, indices_.data(), statuses_.data());
    for (int i = 0; i < count; ++i) check(pieces_[indices_[i]], statuses_[i], code);

    std::vector<std::shared_ptr<Transfer>> ended;
    std::size_t kept = 0;
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      if (requests_[i] != MPI_REQUEST_NULL) {
        requests_[kept] = requests_[i];
        pieces_[kept++] = pieces_[i];
        continue;
      }
      // The pieces of one transfer stand side by side.
      const auto& transfer = pieces_[i].transfer;
      const bool earlier_open = kept > 0 && pieces_[kept - 1].transfer == transfer;
      const bool more_follow = i + 1 < pieces_.size() && pieces_[i + 1].transfer == transfer;
      if (!earlier_open && !more_follow) ended.push_back(transfer);
    }
    requests_.resize(kept);
    pieces_.resize(kept);
    return ended;
  }

 private:
  struct Piece {
    std::shared_ptr<Transfer> transfer;
    int size = 0;
  };

  static void check(const Piece& piece, const MPI_Status& status, int code) {
    if (code == MPI_ERR_IN_STATUS && status.MPI_ERROR != MPI_SUCCESS) {
      piece.transfer->error = error_text(status.MPI_ERROR);
    } else if (!piece.transfer->sending) {
      int size = 0;
      MPI_Get_count(&status, MPI_BYTE, &size);
      if (size != piece.size)
        piece.transfer->error = fmt::format("expected {} bytes, but {} were sent", piece.size, size);
    }
  }

  MPI_Comm world_;
  std::vector<MPI_Request> requests_;
  std::vector<Piece> pieces_;
  std::vector<int> indices_;
  std::vector<MPI_Status> statuses_;
};

}  // namespace

MpiTransport::MpiTransport(Seconds timeout) : Transport(timeout) {
  thread_ = std::thread([this] { serve(); });
  await_or_exit(started_, "start");
}

MpiTransport::~MpiTransport() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    if (abandoned_) abort_code_ = static_cast<int>(ExitCode::Failed);
  }
  work_.notify_one();
  await_or_exit(ended_, "finish");
  thread_.join();
}

void MpiTransport::await_or_exit(const bool& flag, std::string_view what) {
  std::unique_lock lock(mutex_);
  if (wait_in_slices(timeout(), [&](auto slice) { return finished_.wait_for(lock, slice, [&] { return flag; }); }))
    return;
  // A thread inside MPI can be neither stopped nor left behind by an exception. The launcher ends the other ranks.
  const auto message =
      fmt::format("caravan: no answer within {} while waiting for all ranks to {}\n", to_string(timeout()), what);
  static_cast<void>(std::fputs(message.c_str(), stderr));
  std::_Exit(static_cast<int>(ExitCode::Failed));
}

void MpiTransport::abort(int exit_code) {
  {
    const std::lock_guard lock(mutex_);
    abort_code_ = exit_code;
  }
  work_.notify_one();
  std::this_thread::sleep_for(10s);  // MPI_Abort ends this process sooner, unless MPI itself is stuck
  std::_Exit(exit_code);
}

void MpiTransport::start(const std::shared_ptr<Transfer>& transfer) {
  {
    const std::lock_guard lock(mutex_);
    queued_.push_back(transfer);
  }
  work_.notify_one();
}

void MpiTransport::await(const Transfer& transfer, Seconds timeout) {
  std::unique_lock lock(mutex_);
  awaited_ = true;
  work_.notify_one();
  wait_in_slices(timeout,
                 [&](auto slice) { return finished_.wait_for(lock, slice, [&] { return transfer.done.load(); }); });
  awaited_ = false;
}

void MpiTransport::abandon(const Transfer& /*transfer*/) {
  // MPI cannot reliably withdraw a message, so all progress stops. The job is about to be aborted.
  const std::scoped_lock lock(mutex_, progress_);
  abandoned_ = true;
}

void MpiTransport::serve() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm world = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &world);
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);

  std::unique_lock lock(mutex_);
  int rank = 0;
  MPI_Comm_rank(world, &rank);
  MPI_Comm_size(world, &size_);
  rank_ = Rank(rank);
  started_ = true;
  finished_.notify_all();

  InFlight in_flight(world);
  Stopwatch since_activity;
  while (true) {
    work_.wait(lock,
               [&] { return abort_code_ || closing_ || (!abandoned_ && !(queued_.empty() && in_flight.empty())); });
    if (abort_code_ || closing_) break;
    const auto fresh = std::exchange(queued_, {});
    std::vector<std::shared_ptr<Transfer>> ended;
    {
      const std::lock_guard progress(progress_);
      lock.unlock();
      for (const auto& transfer : fresh) in_flight.post(transfer);
      ended = in_flight.poll();
      for (const auto& transfer : ended) transfer->done = true;
    }
    if (fresh.empty() && ended.empty()) std::this_thread::yield();
    lock.lock();
    if (!ended.empty()) finished_.notify_all();
    if (!fresh.empty() || !ended.empty()) since_activity.lap();

    // While the rank waits its core is free, so polling costs nothing. While it computes, polling steals from it.
    const bool spin = awaited_ && since_activity.elapsed() < Seconds(2e-3);
    if (!spin && queued_.empty() && !in_flight.empty()) work_.wait_for(lock, awaited_ ? 20us : 250us);
  }
  const std::optional<int> abort_code = abort_code_;
  lock.unlock();
  if (abort_code) MPI_Abort(MPI_COMM_WORLD, *abort_code);
  MPI_Comm_free(&world);
  MPI_Finalize();
  lock.lock();
  ended_ = true;
  finished_.notify_all();
}

}  // namespace caravan::comm
