#include "runtime/kernels/cpu.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <c10/core/CPUAllocator.h>
#include <omp.h>
#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/math.h"

namespace caravan::kernels {
namespace {

class BufferPool : public c10::Allocator {
 public:
  /// Never destroyed, since tensors may outlive any static object.
  static BufferPool& instance() {
    static auto* const pool = new BufferPool;
    return *pool;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = nullptr;
    if (bytes > 0) data = bytes < kSmallest ? std::aligned_alloc(64, round_up<std::size_t>(bytes, 64)) : take(bytes);
    if (bytes > 0 && data == nullptr) throw std::bad_alloc();
    return {data, data, raw_deleter(), c10::Device(c10::kCPU)};
  }

  /// oneDNN frees by the address alone.
  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* data) { instance().give_back(data); };
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  void release(int idle_for) {
    const std::lock_guard lock(mutex_);
    ++now_;
    std::erase_if(idle_, [&](const auto& entry) { return now_ - entry.second->last_used > idle_for; });
  }

  std::size_t requested() {
    const std::lock_guard lock(mutex_);
    return requested_;
  }

 private:
  static constexpr std::size_t kSmallest = std::size_t{64} << 10U;

  struct Buffer {
    explicit Buffer(std::size_t bytes)
        : data(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)), size(bytes) {
      if (data == MAP_FAILED) throw RunError("out of memory for {}", to_string(Bytes(static_cast<double>(bytes))));
      madvise(data, size, MADV_HUGEPAGE);
    }
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { munmap(data, size); }

    void* data;
    std::size_t size;
    std::int64_t last_used = 0;
  };

  void* take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    // Row counts vary with the routing, so sizes are rounded up and a somewhat larger buffer will do.
    const std::size_t size = round_up(bytes, std::bit_floor(bytes) / 8);
    const auto found = idle_.lower_bound(size);
    const bool reuse = found != idle_.end() && found->first <= size + size / 2;
    auto buffer = reuse ? std::move(idle_.extract(found).mapped()) : std::make_unique<Buffer>(size);
    if (!reuse) requested_ += size;
    void* const data = buffer->data;
    in_use_.emplace(data, std::move(buffer));
    return data;
  }

  void give_back(void* data) {
    const std::lock_guard lock(mutex_);
    auto entry = in_use_.extract(data);
    if (entry.empty()) return std::free(data);
    entry.mapped()->last_used = now_;
    // In front of its equals, so that the buffer most likely to be in the cache is the next one taken.
    const std::size_t size = entry.mapped()->size;
    idle_.emplace_hint(idle_.lower_bound(size), size, std::move(entry.mapped()));
  }

  std::mutex mutex_;
  std::multimap<std::size_t, std::unique_ptr<Buffer>> idle_;
  std::map<void*, std::unique_ptr<Buffer>> in_use_;
  std::int64_t now_ = 0;
  std::size_t requested_ = 0;
};

}  // namespace

void prepare_cpu(int threads) {
  static std::once_flag once;
  std::call_once(once, [] { c10::SetCPUAllocator(&BufferPool::instance(), /*priority=*/1); });
  at::globalContext().setFlushDenormal(true);
  at::set_num_threads(threads);
}

void compute_alone() {
  at::get_num_threads();  // ATen sets a thread's count when that first asks
  omp_set_num_threads(1);
}

void release_idle_buffers() { BufferPool::instance().release(8); }
void release_all_idle_buffers() { BufferPool::instance().release(0); }

Bytes buffer_bytes_requested() { return Bytes(static_cast<double>(BufferPool::instance().requested())); }

}  // namespace caravan::kernels
