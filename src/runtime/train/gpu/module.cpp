// libcaravan_gpu.so, which alone links PyTorch's GPU libraries, so that a run on the CPU never loads them.
// It uses c10's device-generic interfaces, and so needs no toolkit. ROCm builds call their device CUDA too.
#include <ATen/Context.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <future>
#include <mutex>

#include "base/error.h"
#include "runtime/kernels/gpu/compiler.h"
#include "runtime/train/gpu/driver.h"

using caravan::train::gpu::Nccl;

#ifdef CARAVAN_HIP
#define RUNTIME(name) hip##name
#else
#define RUNTIME(name) cuda##name
#endif
extern "C" {
int RUNTIME(SetDevice)(int);
int RUNTIME(DeviceGetPCIBusId)(char*, int, int);
int RUNTIME(DeviceGetAttribute)(int*, int, int);
int RUNTIME(GetDeviceProperties)(void*, int);
// Part of PyTorch's stable C interface, and the one way to a stream's handle that needs no toolkit in every version.
int aoti_torch_get_current_cuda_stream(std::int32_t, void**);

#ifdef CARAVAN_NCCL
#define DECLARE(symbol, member) std::remove_pointer_t<decltype(Nccl::member)> symbol;
#define ASSIGN(symbol, member) .member = (symbol),
#define NCCL_FUNCTIONS(X)                        \
  X(ncclGetErrorString, get_error_string)        \
  X(ncclGetUniqueId, get_unique_id)              \
  X(ncclCommInitRank, comm_init_rank)            \
  X(ncclCommAbort, comm_abort)                   \
  X(ncclCommGetAsyncError, comm_get_async_error) \
  X(ncclGroupStart, group_start)                 \
  X(ncclGroupEnd, group_end)                     \
  X(ncclSend, send)                              \
  X(ncclRecv, recv)                              \
  X(ncclReduce, reduce)                          \
  X(ncclBroadcast, broadcast)                    \
  X(ncclAllReduce, all_reduce)                   \
  X(ncclReduceScatter, reduce_scatter)           \
  X(ncclAllGather, all_gather)
NCCL_FUNCTIONS(DECLARE)
#endif
}

namespace caravan::train::gpu {
namespace {

using kernels::gpu::kKernelNames;
using kernels::gpu::kVariants;

/// The calls that load and launch kernels. NVIDIA's are in its driver's library, which a machine that builds may lack.
struct ModuleApi {
  int (*load)(void** module, const void* image);
  int (*find)(void** function, void* module, const char* name);
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                unsigned block_z, unsigned shared_bytes, void* stream, void** arguments, void** extra);
};

const ModuleApi& module_api() {
  static const ModuleApi api = [] {
#ifdef CARAVAN_HIP
    void* const library = RTLD_DEFAULT;
    const std::array names{"hipModuleLoadData", "hipModuleGetFunction", "hipModuleLaunchKernel"};
#else
    void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    const std::array names{"cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel"};
#endif
    const auto find = [&]<typename Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(dlsym(library, name));
      if (function == nullptr) throw RunError("the GPU's driver has no {}", name);
    };
    ModuleApi found{};
    find(found.load, names[0]);
    find(found.find, names[1]);
    find(found.launch, names[2]);
    return found;
  }();
  return api;
}

void require(int result, std::string_view action, std::string_view object) {
  if (result != 0) throw RunError("the GPU's driver cannot {} {}: error {}", action, object, result);
}

/// Such as 90; 0 on AMD.
int compute_capability([[maybe_unused]] int index) {
#ifdef CARAVAN_HIP
  return 0;
#else
  constexpr int kMajor = 75;
  constexpr int kMinor = 76;
  int major = 0;
  int minor = 0;
  require(cudaDeviceGetAttribute(&major, kMajor, index), "read", "the compute capability");
  require(cudaDeviceGetAttribute(&minor, kMinor, index), "read", "the compute capability");
  return 10 * major + minor;
#endif
}

/// A kernel is launched in the calling thread's context, which a thread has only once it has named its device.
void bind(int index) {
  thread_local int bound = -1;
  if (std::exchange(bound, index) != index) require(RUNTIME(SetDevice)(index), "select", "a GPU");
}

class Gpus : public Driver {
 public:
  int device_count() const override { return static_cast<int>(kernels_.size()); }

  Properties properties(int index) const override {
    // Every version of either vendor's structure starts with the name, and is far smaller than this.
    alignas(64) std::array<char, 16384> all{};
    std::array<char, 64> address{};
    require(RUNTIME(DeviceGetPCIBusId)(address.data(), address.size(), index), "read", "a PCI address");
    const int sm = compute_capability(index);
    return {RUNTIME(GetDeviceProperties)(all.data(), index) == 0 ? all.data() : "a GPU", address.data(),
            sm == 0 || sm >= 80};
  }

  at::Device open(int index) override {
    const at::Device device(at::kCUDA, static_cast<c10::DeviceIndex>(index));
    runtime_.setDevice(device);
    at::globalContext().lazyInitDevice(at::kCUDA);
    bind(index);
    // All of them now: loading a kernel later could wait for a collective that is under way.
    std::call_once(kernels_[index].loaded, [&] { load_kernels(index); });
    return device;
  }

  std::size_t memory(at::Device device) const override { return allocator().getMemoryInfo(device.index()).second; }

  Held held(at::Device device) const override {
    const auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    const auto bytes = allocator().getDeviceStats(device.index()).allocated_bytes[all];
    return {static_cast<std::size_t>(bytes.current), static_cast<std::size_t>(bytes.peak)};
  }

  void forget_peak(at::Device device) override { allocator().resetPeakStats(device.index()); }

  Nccl::Queue native_stream(at::Device device) const override {
    void* stream = nullptr;
    require(aoti_torch_get_current_cuda_stream(device.index(), &stream), "name", "a stream");
    return stream;
  }

  const Nccl* nccl() const override {
#ifdef CARAVAN_NCCL
    static constexpr Nccl kNccl{NCCL_FUNCTIONS(ASSIGN)};
    return &kNccl;
#else
    return nullptr;
#endif
  }

  bool has_grouped_gemm(at::Device device) const override {
    const int major = kernels_[device.index()].sm / 10;
    return major == 9 || major == 10;
  }

  void launch(const kernels::gpu::KernelCall& call) override {
    bind(call.device.index());
    const auto kernel = static_cast<std::size_t>(call.kernel);
    void* arguments = const_cast<std::byte*>(call.arguments.data());
    require(module_api().launch(kernels_[call.device.index()].functions[call.variant.index()][kernel], call.grid.x,
                                call.grid.y, 1, kernels::gpu::kThreads, 1, 1, 0, native_stream(call.device), &arguments,
                                nullptr),
            "launch", kKernelNames[kernel]);
  }

 private:
  struct Kernels {
    std::once_flag loaded;
    int sm = 0;
    std::array<std::array<void*, kKernelNames.size()>, kVariants.size()> functions{};
  };

  static c10::DeviceAllocator& allocator() { return *c10::getDeviceAllocator(at::kCUDA); }

  void load_kernels(int index) {
    Kernels& kernels = kernels_[index];
    kernels.sm = compute_capability(index);
    std::vector<std::future<kernels::gpu::Binary>> binaries;
    for (const kernels::gpu::Variant variant : kVariants) {
      binaries.push_back(std::async(std::launch::async, [=, sm = kernels.sm, name = properties(index).name] {
        bind(index);
        return compile_once(variant, sm, name);
      }));
    }
    for (std::size_t variant = 0; variant < kVariants.size(); ++variant) {
      const kernels::gpu::Binary binary = binaries[variant].get();
      void* module = nullptr;
      require(module_api().load(&module, binary.image.data()), "load", "the kernels");
      for (std::size_t i = 0; i < kKernelNames.size(); ++i)
        require(module_api().find(&kernels.functions[variant][i], module, binary.symbols[i].c_str()), "find",
                kKernelNames[i]);
    }
  }

  c10::impl::VirtualGuardImpl runtime_{at::kCUDA};
  std::vector<Kernels> kernels_ = std::vector<Kernels>(runtime_.deviceCount());
};

}  // namespace

extern "C" Driver* caravan_gpu_driver() {
  // ATen looks for its GPU half once, and never again.
  TORCH_CHECK(at::detail::getCUDAHooks().isBuilt(), "PyTorch's GPU libraries were loaded too late");
  at::globalContext().setAllowTF32CuBLAS(false);
  // By default cuBLAS may round the partial sums of a split GEMM to bf16.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  static auto* const driver = new Gpus;
  return driver;
}

}  // namespace caravan::train::gpu
