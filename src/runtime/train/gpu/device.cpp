#include "runtime/train/gpu/device.h"

#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/core/StreamGuard.h>

namespace caravan::train::gpu {
namespace {

thread_local std::vector<c10::Storage>* t_inputs = nullptr;

void hold(const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().has_storage()) t_inputs->push_back(value.toTensor().storage());
  if (!value.isList()) return;
  for (const c10::IValue& element : value.toListRef()) hold(element);
}

std::unique_ptr<at::ObserverContext> hold_inputs(const at::RecordFunction& operation) {
  for (const c10::IValue& input : operation.inputs()) hold(input);
  return nullptr;
}

/// While it lives, it collects the memory of every tensor that the thread gives to an operation.
class InputCollector {
 public:
  explicit InputCollector(std::vector<c10::Storage>& inputs)
      : observer_(at::addThreadLocalCallback(
            at::RecordFunctionCallback(hold_inputs).needsInputs(true).scopes({at::RecordScope::FUNCTION}))) {
    t_inputs = &inputs;
  }
  InputCollector(const InputCollector&) = delete;
  InputCollector& operator=(const InputCollector&) = delete;
  ~InputCollector() { at::removeCallback(observer_); }

 private:
  at::CallbackHandle observer_;
};

}  // namespace

Stream::JobId DeviceStream::submit(std::function<void()> job) {
  const Event so_far = device_.record();
  const c10::StreamGuard on_stream(stream_);
  device_.wait_for(so_far);
  Submitted submitted;
  {
    const InputCollector collector(submitted.inputs);
    job();
  }
  submitted.end = device_.record();
  submitted_[++last_] = std::move(submitted);
  return last_;
}

void DeviceStream::wait(JobId job_id) {
  const auto job = submitted_.find(job_id);
  if (job == submitted_.end()) return;
  device_.wait_for(job->second.end);
  submitted_.erase(submitted_.begin(), std::next(job));
}

}  // namespace caravan::train::gpu
