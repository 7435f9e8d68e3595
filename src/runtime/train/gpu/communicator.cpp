#include "runtime/train/gpu/communicator.h"

#include <ATen/record_function.h>

#include "base/error.h"

namespace caravan::train::gpu {

using namespace std::chrono_literals;

Communicators::Communicators(const Device& device, Seconds timeout)
    : device_(device), nccl_(*device.driver().nccl()), timeout_(timeout), watcher_([this] { watch(); }) {}

Communicators::~Communicators() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    if (std::uncaught_exceptions() > 0) under_way_.clear();
  }
  changed_.notify_all();
  watcher_.join();
  abort_all();  // unlike destroying, it waits for no other rank
}

void Communicators::require(Nccl::Result result) const {
  if (result == Nccl::Success) return;
  check();
  throw RunError("NCCL failed: {}; NCCL_DEBUG=WARN says more", nccl_.get_error_string(result));
}

void Communicators::check() const {
  const std::lock_guard lock(mutex_);
  if (!fault_.empty()) throw RunError("{}", fault_);
}

Nccl::UniqueId Communicators::new_id() const {
  Nccl::UniqueId id{};
  require(nccl_.get_unique_id(&id));
  return id;
}

Communicators::Communicator& Communicators::join(const Nccl::UniqueId& id, int size, int index) {
  Nccl::Comm handle = nullptr;
  require(nccl_.comm_init_rank(&handle, size, id, index));
  const std::lock_guard lock(mutex_);
  if (!fault_.empty()) throw RunError("{}", fault_);
  all_.emplace_back().handle = handle;
  return all_.back();
}

Event Communicators::launch(Communicator& communicator, const char* what, at::TensorList tensors, const Calls& calls) {
  RECORD_FUNCTION(what, std::vector<c10::IValue>(tensors.begin(), tensors.end()));
  const std::lock_guard in_use(communicator.in_use);
  check();
  std::unique_lock lock(mutex_);
  const auto operation = under_way_.insert(under_way_.end(), {what});
  lock.unlock();
  Event end;
  try {
    require(nccl_.group_start());
    try {
      calls(communicator.handle, device_.driver().native_stream(device_.id()));
    } catch (...) {
      nccl_.group_end();
      throw;
    }
    require(nccl_.group_end());
    end = device_.record();
  } catch (...) {
    lock.lock();
    under_way_.erase(operation);
    throw;
  }
  lock.lock();
  return operation->end = end;
}

std::string Communicators::find_fault() {
  for (const Communicator& communicator : all_) {
    Nccl::Result state = Nccl::Success;
    if (const Nccl::Result asked = nccl_.comm_get_async_error(communicator.handle, &state)) state = asked;
    if (state != Nccl::Success && state != Nccl::InProgress) {
      return fmt::format("NCCL failed: {}", nccl_.get_error_string(state));
    }
  }
  try {
    under_way_.remove_if([](const Operation& operation) { return operation.end && operation.end->query(); });
  } catch (const std::exception& error) {
    return error.what();
  }
  if (under_way_.empty() || under_way_.front().age.elapsed() < timeout_) return "";
  return fmt::format("NCCL's {} did not end within {}; another rank has stopped or fallen behind",
                     under_way_.front().what, to_string(timeout_));
}

void Communicators::watch() {
  device_.make_current();
  std::unique_lock lock(mutex_);
  while (fault_.empty()) {
    if (closing_ && under_way_.empty()) return;
    changed_.wait_for(lock, 20ms);
    fault_ = find_fault();
  }
  lock.unlock();
  abort_all();
}

void Communicators::abort_all() {
  // Each on a thread of its own: aborting frees device memory, which waits for the kernels of the others.
  std::vector<std::jthread> threads;
  for (Communicator& communicator : all_) {
    if (communicator.handle == nullptr) continue;
    threads.emplace_back([this, &communicator] {
      // A thread that keeps the lock is stuck inside NCCL, and only aborting frees it.
      const std::unique_lock in_use(communicator.in_use, 1s);
      nccl_.comm_abort(std::exchange(communicator.handle, nullptr));
    });
  }
}

}  // namespace caravan::train::gpu
