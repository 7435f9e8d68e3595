#include "runtime/train/gpu/driver.h"

#include <ATen/Context.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/environment.h"
#include "base/error.h"
#include "base/installation.h"
#include "base/text.h"

namespace caravan::train::gpu {
namespace {

std::filesystem::path module_path() {
  const std::string wanted = environment("CARAVAN_GPU");
  const std::filesystem::path folder = support_folder().parent_path();
  if (wanted.empty()) {
    const std::string_view reason = CARAVAN_NO_GPU_BECAUSE;
    if (!reason.empty()) throw InputError("this build has no GPU support: {}", reason);
    return folder / "libcaravan_gpu.so";
  }
  if (wanted != "emulated" && wanted != "emulated-asan")
    throw InputError("CARAVAN_GPU is {}, but must be emulated, emulated-asan or unset", quote(wanted));
  std::filesystem::path file = folder / fmt::format("libcaravan_gpu_{}.so", wanted);
  if (exists(file)) return file;
  throw InputError("CARAVAN_GPU is {}, but this build has none; in a checkout, scripts/setup --tests builds it",
                   wanted);
}

/// The libraries read these as they start. The user's own values stay.
void set_environment() {
  // Streams that share one of the hardware's connections wait for each other, and by default there are only eight.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  // Kernels of different communicators must start in the order in which the host launches them, or they can deadlock.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
}

Driver& load() {
  set_environment();
  void* const module = dlopen(module_path().c_str(), RTLD_NOW);
  void* const entry = module != nullptr ? dlsym(module, "caravan_gpu_driver") : nullptr;
  if (entry == nullptr) throw InputError("the GPU libraries do not load: {}", dlerror());
  Driver& driver = *reinterpret_cast<Driver* (*)()>(entry)();
  if (driver.device_count() == 0)
    throw InputError("PyTorch finds no GPU here; check the driver and CUDA_VISIBLE_DEVICES");
  kernels::gpu::set_launcher(driver);
  return driver;
}

bool nvidia_gpu_present() {
  void* const library = dlopen("libcuda.so.1", RTLD_LAZY);
  if (library == nullptr) return false;
  const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(library, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(library, "cuDeviceGetCount"));
  int count = 0;
  return start != nullptr && get_count != nullptr && start(0) == 0 && get_count(&count) == 0 && count > 0;
}

bool hidden_by(const char* variable) {
  return std::getenv(variable) != nullptr && (environment(variable).empty() || environment(variable).starts_with('-'));
}

/// ROCm's runtime comes with PyTorch, so the kernel's driver is all there is to ask.
bool amd_gpu_present() {
  return !hidden_by("ROCR_VISIBLE_DEVICES") && !hidden_by("HIP_VISIBLE_DEVICES") &&
         access("/dev/kfd", R_OK | W_OK) == 0;
}

}  // namespace

bool gpu_present() {
  set_environment();
  if (hidden_by("CUDA_VISIBLE_DEVICES")) return false;
  return !environment("CARAVAN_GPU").empty() || nvidia_gpu_present() || amd_gpu_present();
}

Driver& load_driver() {
  static Driver& driver = load();
  return driver;
}

void require_determinism() {
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
}

}  // namespace caravan::train::gpu
