#include "runtime/comm/mpi_job.h"

#include <cstdlib>

#include "base/error.h"
#include "runtime/comm/mpi_transport.h"

namespace caravan::comm {

MpiJob::MpiJob(Seconds timeout) : watchdog_(timeout) {
  int provided = 0;
  watchdog_.guard("start", [&] { MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided); });
  if (provided < MPI_THREAD_SERIALIZED) throw RunError("this MPI was built without support for threads");
  transport_ = std::make_unique<MpiTransport>(MPI_COMM_WORLD, timeout);
  server_ = std::thread([this] { transport_->serve(); });
}

MpiJob::~MpiJob() {
  if (transport_->broken()) abort(static_cast<int>(ExitCode::Failed));
  transport_->stop_serving();
  server_.join();
  transport_.reset();
  watchdog_.guard("finish", [] { MPI_Finalize(); });
}

Transport& MpiJob::transport() { return *transport_; }

void MpiJob::abort(int exit_code) {
  std::thread([=] {
    std::this_thread::sleep_for(std::chrono::seconds(10));  // MPI_Abort ends this process sooner, unless MPI is stuck
    std::_Exit(exit_code);
  }).detach();
  transport_->call("stop", [&] { MPI_Abort(MPI_COMM_WORLD, exit_code); });
  std::_Exit(exit_code);
}

}  // namespace caravan::comm
