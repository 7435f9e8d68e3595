// The module that CARAVAN_GPU=emulated loads in place of libcaravan_gpu.so.
#include "runtime/train/gpu/driver.h"

#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstring>
#include <sstream>

#include "gpu/emulated/kernels.h"
#include "gpu/emulated/memory.h"
#include "gpu/emulated/nccl.h"
#include "gpu/emulated/settings.h"
#include "gpu/emulated/work.h"

namespace caravan::emulated {
namespace {

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  at::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator(); }
};

class Gpus : public train::gpu::Driver {
 public:
  int device_count() const override {
    const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible == nullptr) return kMostDevices;
    std::istringstream list(visible);
    int count = 0;
    for (std::string entry; std::getline(list, entry, ',') && !entry.starts_with('-');) ++count;
    return std::min(count, kMostDevices);
  }

  train::gpu::Properties properties(int index) const override {
    const char* const name = std::getenv("CARAVAN_EMULATED_NAME");
    return {name != nullptr ? name : "an emulated GPU", std::to_string(index), sm() >= 80};
  }

  at::Device open(int index) override {
    const at::Device device(at::kPrivateUse1, static_cast<c10::DeviceIndex>(index));
    c10::impl::VirtualGuardImpl(device.type()).setDevice(device);
    return device;
  }

  std::size_t memory(at::Device /*device*/) const override { return kMemory; }
  Held held(at::Device device) const override { return {usage(device.index()).now, usage(device.index()).peak}; }
  void forget_peak(at::Device device) override { emulated::forget_peak(device.index()); }

  train::gpu::Nccl::Queue native_stream(at::Device device) const override {
    return reinterpret_cast<void*>(current_stream(device.index()).id());
  }
  const train::gpu::Nccl* nccl() const override { return &emulated::nccl(); }
  bool emulated() const override { return true; }
  bool has_grouped_gemm(at::Device /*device*/) const override { return sm() / 10 == 9 || sm() / 10 == 10; }

  /// A pointer that is not one of the declared operands stays the device's, and faults.
  void launch(const kernels::gpu::KernelCall& call) override {
    const char* const name = kernels::gpu::kKernelNames.at(static_cast<std::size_t>(call.kernel));
    require(call.device.index() == current_device(), name, " is launched from another device's thread");
    std::vector<const void*> words(call.arguments.size() / sizeof(void*));
    std::memcpy(words.data(), call.arguments.data(), call.arguments.size());
    Work work(call.device, "kernel", name);
    for (const auto& [tensor, access] : call.operands) {
      if (const void* const host = work.address(tensor, access))
        std::ranges::replace(words, tensor.const_data_ptr(), host);
    }
    const char* const fault =
        dry() ? nullptr : run_kernel(call.kernel, call.variant, call.grid.x, call.grid.y, words.data());
    require(fault == nullptr, "in ", name, ", ", fault != nullptr ? fault : "");
    work.end();
  }
};

}  // namespace

extern "C" train::gpu::Driver* caravan_gpu_driver() {
  c10::register_privateuse1_backend("emulated");
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::SetAllocator(at::kPrivateUse1, &device_allocator());
  explain_host_access();
  trace_user_scopes();
  return new Gpus;
}

}  // namespace caravan::emulated
