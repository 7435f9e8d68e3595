// The source that NVRTC compiles, compiled for the host.
#include "gpu/emulated/kernels.h"

#include <bit>
#include <boost/context/fiber.hpp>
#include <cmath>
#include <cstdint>
#include <mutex>
#include <optional>

#include "base/math.h"

namespace caravan::kernels::gpu {
namespace {

struct Dimensions {
  unsigned x = 0;
  unsigned y = 0;
};
Dimensions threadIdx;
Dimensions blockIdx;
Dimensions gridDim;

/// Each warp runs to the next barrier before another starts, and so shows a barrier that is missing. In a warp, each
/// thread runs to the next shuffle.
class Block {
 public:
  enum class Stop { Shuffle, Barrier, End };

  Block() {
    for (boost::context::fiber& fiber : fibers_) {
      fiber = boost::context::fiber([this](boost::context::fiber&& scheduler) -> boost::context::fiber {
        scheduler_ = std::move(scheduler);
        while (true) {
          kernel_(arguments_);
          stop(Stop::End);
        }
      });
    }
  }

  /// `flip` is 0, or all ones to run the threads from the last to the first.
  const char* run(void (*kernel)(const void*), const void* arguments, unsigned flip) {
    kernel_ = kernel;
    arguments_ = arguments;
    for (bool fresh = true;; fresh = false) {
      int ended = 0;
      for (unsigned warp = 0; warp < kWarps; ++warp) {
        const std::optional<Stop> reached = run_warp(warp, flip, fresh);
        if (!reached) return "the threads of a warp part ways at a shuffle or a barrier";
        ended += reached == Stop::End ? 1 : 0;
      }
      if (ended > 0) return ended == kWarps ? nullptr : "some warps of a block miss a barrier";
    }
  }

  void stop(Stop why) {
    stopped_ = why;
    if (scheduler_) scheduler_ = std::move(scheduler_).resume();
  }

  std::uint32_t shuffle(std::uint32_t value, int mask) {
    // Threads that have gone on to the next shuffle offer their values in the other row.
    const unsigned round = round_;
    offered_[round][threadIdx.x % kLanes] = value;
    stop(Stop::Shuffle);
    return offered_[round][(threadIdx.x ^ mask) % kLanes];
  }

 private:
  /// To its next barrier or its end. Nothing if its threads do not all get there.
  std::optional<Stop> run_warp(unsigned warp, unsigned flip, bool fresh) {
    for (;; fresh = false) {
      round_ ^= 1U;
      Stop reached{};
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        threadIdx.x = ((warp * kLanes + lane) ^ flip) % kThreads;
        if (fresh && lane > 0 && reached == Stop::End) {
          kernel_(arguments_);  // the first thread never stopped, so the others need no fiber
        } else {
          fibers_[threadIdx.x] = std::move(fibers_[threadIdx.x]).resume();
        }
        if (lane > 0 && stopped_ != reached) return std::nullopt;
        reached = stopped_;
      }
      if (reached != Stop::Shuffle) return reached;
    }
  }

  std::array<boost::context::fiber, kThreads> fibers_;
  /// Empty while the scheduler itself runs.
  boost::context::fiber scheduler_;
  void (*kernel_)(const void*) = nullptr;
  const void* arguments_ = nullptr;
  Stop stopped_ = Stop::End;
  unsigned round_ = 0;
  std::uint32_t offered_[2][kLanes] = {};
};

/// Never destroyed, since its fibers never end.
Block* g_block = nullptr;

// All of CUDA that the kernels may use.
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static
#define __expf expf
void __syncthreads() { g_block->stop(Block::Stop::Barrier); }
template <typename T>
T __shfl_xor_sync(unsigned /*all_lanes*/, T value, int mask) {
  return std::bit_cast<T>(g_block->shuffle(std::bit_cast<std::uint32_t>(value), mask));
}
template <typename T>
void atomicAdd(T* sum, T value) {
  *sum += value;
}
float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
float rsqrtf(float value) { return 1 / sqrtf(value); }

}  // namespace
}  // namespace caravan::kernels::gpu

#include "runtime/kernels/gpu/kernels.cuh"

namespace caravan::emulated {
namespace {

using namespace kernels::gpu;

template <typename Arguments, typename T, int V>
void entry(const void* arguments) {
  kernel<Arguments, T, V>(*static_cast<const Arguments*>(arguments));
}

#define VARIANTS(name) \
  {entry<name, float, 1>, entry<name, float, kWide>, entry<name, Bf16, 1>, entry<name, Bf16, kWide>},
constexpr void (*kEntries[][kVariants.size()])(const void*) = {CARAVAN_GPU_KERNELS(VARIANTS)};

}  // namespace

const char* run_kernel(Kernel kernel, Variant variant, Index blocks_x, Index blocks_y, const void* arguments) {
  if (blocks_x >= Index{1} << 31U || blocks_y > 65535) return "the grid is too large";
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (g_block == nullptr) g_block = new Block;
  // No result may depend on the order of blocks or threads, so that changes from one launch to the next.
  static std::uint64_t launches = 0;
  const bool reversed = mix(0, launches++) % 2 == 1;
  gridDim = {static_cast<unsigned>(blocks_x), static_cast<unsigned>(blocks_y)};
  for (Index i = 0; i < blocks_x * blocks_y; ++i) {
    const Index block = reversed ? blocks_x * blocks_y - 1 - i : i;
    blockIdx = {static_cast<unsigned>(block % blocks_x), static_cast<unsigned>(block / blocks_x)};
    const auto function = kEntries[static_cast<int>(kernel)][variant.index()];
    if (const char* const fault = g_block->run(function, arguments, reversed ? ~0U : 0U)) {
      g_block = nullptr;  // its threads are in the middle of the kernel
      return fault;
    }
  }
  return nullptr;
}

}  // namespace caravan::emulated
