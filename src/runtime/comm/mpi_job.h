#pragma once

#include <memory>
#include <thread>

#include "runtime/comm/transport.h"
#include "runtime/comm/waiting.h"

namespace caravan::comm {

class MpiTransport;

/// This process as a rank of the MPI job that started it, from initialising MPI to finalising it. A thread keeps the
/// transport's messages moving while the rank computes, and sleeps when there are none.
class MpiJob {
 public:
  explicit MpiJob(Seconds timeout);
  MpiJob(const MpiJob&) = delete;
  MpiJob& operator=(const MpiJob&) = delete;
  ~MpiJob();

  Transport& transport();

  /// Ends every rank of the job.
  [[noreturn]] void abort(int exit_code);

 private:
  Watchdog watchdog_;
  std::unique_ptr<MpiTransport> transport_;
  std::thread server_;
};

}  // namespace caravan::comm
