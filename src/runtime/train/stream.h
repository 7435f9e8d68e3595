#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace caravan::train {

/// Runs jobs in order on a thread of its own, while the rank computes.
class Stream {
 public:
  /// Later jobs have higher ones, and 0 is no job.
  using JobId = std::int64_t;

  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  /// Lets the running job end, and drops those that wait.
  virtual ~Stream();

  /// The job sees all that the caller has done so far.
  virtual JobId submit(std::function<void()> job);
  /// Afterwards the caller sees what that job and the earlier ones did. If any job has failed, it throws the error.
  virtual void wait(JobId job_id);
  virtual void wait_for_all() { wait(submitted_); }

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  JobId submitted_ = 0;
  JobId finished_ = 0;
  std::exception_ptr failure_;
  bool closing_ = false;
  /// While the rank waits here, the job may have its core.
  std::atomic<bool> awaited_ = false;
  std::thread thread_;
};

}  // namespace caravan::train
