#include "train/gpu/device.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/installation.h"

namespace caravan::train::gpu {
namespace {

Driver load() {
  if (const std::string_view reason = CARAVAN_NO_GPU_BECAUSE; !reason.empty()) {
    throw InputError("--device is cuda, but this build has no GPU support: {}", reason);
  }
  // Queues that share one of the hardware's connections wait for each other, and by default there are only eight.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  const auto file = support_folder().replace_filename("libcaravan_gpu.so");
  void* const module = dlopen(file.c_str(), RTLD_NOW);
  void* const entry = module != nullptr ? dlsym(module, "caravan_gpu_driver") : nullptr;
  if (entry == nullptr) throw InputError("--device is cuda, but the GPU libraries do not load: {}", dlerror());
  Driver driver;
  reinterpret_cast<void (*)(Driver*)>(entry)(&driver);
  if (driver.devices == 0) {
    throw InputError("--device is cuda, but PyTorch finds no GPU here; check the driver and CUDA_VISIBLE_DEVICES");
  }
  return driver;
}

}  // namespace

const Driver& load_driver() {
  static const Driver driver = load();
  return driver;
}

}  // namespace caravan::train::gpu
