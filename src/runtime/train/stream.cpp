#include "runtime/train/stream.h"

#include <utility>

#include "runtime/comm/waiting.h"
#include "runtime/kernels/cpu.h"

namespace caravan::train {

Stream::~Stream() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

Stream::JobId Stream::submit(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
  jobs_.push_back(std::move(job));
  changed_.notify_all();
  return ++submitted_;
}

void Stream::wait(JobId job_id) {
  std::unique_lock lock(mutex_);
  awaited_ = true;
  changed_.wait(lock, [&] { return finished_ >= job_id || failure_; });  // the job's own waits have deadlines
  awaited_ = false;
  if (failure_) std::rethrow_exception(failure_);
}

void Stream::serve() {
  kernels::compute_alone();
  comm::work_in_background(&awaited_);
  std::unique_lock lock(mutex_);
  while (!failure_) {
    changed_.wait(lock, [&] { return closing_ || !jobs_.empty(); });
    if (closing_) return;
    auto job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    std::exception_ptr failure;
    try {
      std::exchange(job, nullptr)();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace caravan::train
