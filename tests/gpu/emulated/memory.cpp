#include "gpu/emulated/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "base/math.h"
#include "gpu/emulated/settings.h"

/// Null unless the process runs under AddressSanitizer.
extern "C" __attribute__((weak)) void __asan_init();

namespace caravan::emulated {
namespace {

/// Not a number in bf16, fp32 and fp64, and far out of range as an index.
constexpr std::uint16_t kPoison = 0x7FFF;
constexpr std::byte kGuard{0xA5};

/// AddressSanitizer has guard zones of its own, which also stop a read.
std::size_t guard_size() { return __asan_init != nullptr ? 0 : 1024; }

struct Use {
  int stream;
  std::uint64_t tick;
  std::size_t first;
  std::size_t end;
  bool writes;
  std::string work;
};

struct Block {
  int device;
  /// Whose pool it came from, and goes back to.
  int stream;
  std::size_t size;
  std::byte* values;
  /// The work on all that the pool had been given back. A caching allocator may hand out any of that memory.
  Clock earlier_owners;
  std::vector<Use> uses;
};

struct Memory {
  std::mutex mutex;
  std::map<const std::byte*, Block> blocks;
  std::map<const std::byte*, std::size_t> pinned;
  std::array<std::array<Clock, kStreams>, kMostDevices> pools{};
  std::array<Usage, kMostDevices> usage;

  std::pair<const std::byte* const, Block>* find(const void* address) {
    auto after = blocks.upper_bound(static_cast<const std::byte*>(address));
    if (after == blocks.begin()) return nullptr;
    --after;
    return address < after->first + after->second.size ? &*after : nullptr;
  }
};

/// Never destroyed, since tensors may outlive any static object.
Memory& memory() {
  static auto* const all = new Memory;
  return *all;
}

void* map_pages(std::size_t size, int protection) {
  void* const pages = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, "out of addresses");
  return pages;
}

std::byte* guarded_values(std::size_t size) {
  // A dry run may ask for more than the host has, and touches next to none of it.
  const std::size_t all = size + 2 * guard_size();
  auto* const start = static_cast<std::byte*>(dry() ? map_pages(all, PROT_READ | PROT_WRITE) : std::malloc(all));
  require(start != nullptr, "the host is out of memory");
  std::byte* const values = start + guard_size();
  std::fill_n(start, guard_size(), kGuard);
  std::fill_n(values + size, guard_size(), kGuard);
  if (!dry()) std::fill_n(reinterpret_cast<std::uint16_t*>(values), size / 2, kPoison);
  return values;
}

void release(void* address) {
  if (address == nullptr) return;
  const std::lock_guard lock(memory().mutex);
  const auto entry = memory().blocks.extract(static_cast<std::byte*>(address));
  const Block& block = entry.mapped();
  Clock& pool = memory().pools.at(block.device).at(block.stream);
  for (const Use& use : block.uses) pool.at(use.stream) = std::max(pool.at(use.stream), use.tick);
  memory().usage.at(block.device).now -= block.size;
  std::byte* const start = block.values - guard_size();
  dry() ? void(munmap(start, block.size + 2 * guard_size())) : std::free(start);
  munmap(address, block.size);
}

class DeviceAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t size) override {
    const c10::Stream stream = current_stream(current_device());
    if (size == 0) return {nullptr, nullptr, release, stream.device()};
    const std::lock_guard lock(memory().mutex);
    Usage& usage = memory().usage.at(stream.device_index());
    require(dry() || usage.now + size <= kMemory, "out of memory");
    void* const address = map_pages(size, PROT_NONE);
    memory().blocks[static_cast<std::byte*>(address)] = {stream.device_index(), static_cast<int>(stream.id()), size,
                                                         guarded_values(size),
                                                         memory().pools.at(stream.device_index()).at(stream.id())};
    usage.peak = std::max(usage.peak, usage.now += size);
    return {address, address, release, stream.device()};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) const override {
    require(false, "storage cannot be cloned");
  }
};

class PinnedAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t size) override {
    auto* const data = static_cast<std::byte*>(std::malloc(size + 1));
    const std::lock_guard lock(memory().mutex);
    memory().pinned[data] = size;
    return {data, data, give_back, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  static void give_back(void* data) {
    const std::lock_guard lock(memory().mutex);
    memory().pinned.erase(static_cast<std::byte*>(data));
    std::free(data);
  }
};

struct sigaction g_earlier_action;

void on_fault(int signal, siginfo_t* information, void* /*context*/) {
  constexpr std::string_view kMessage = "emulated GPU: the host touched device memory\n";
  if (memory().find(information->si_addr) != nullptr)
    std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  sigaction(signal, &g_earlier_action, nullptr);  // which gets the fault when it comes again
}

}  // namespace

c10::Allocator& device_allocator() {
  static auto* const allocator = new DeviceAllocator;
  return *allocator;
}

c10::Allocator& pinned_allocator() {
  static auto* const allocator = new PinnedAllocator;
  return *allocator;
}

bool is_pinned(const void* host) {
  const std::lock_guard lock(memory().mutex);
  auto after = memory().pinned.upper_bound(static_cast<const std::byte*>(host));
  return after != memory().pinned.begin() && host <= std::prev(after)->first + std::prev(after)->second;
}

std::byte* touch(const Moment& moment, std::string_view work, const void* address, std::size_t bytes, bool writes) {
  const std::lock_guard lock(memory().mutex);
  auto* const found = memory().find(address);
  require(found != nullptr, work, " was given memory that is not allocated on a device");
  Block& block = found->second;
  const std::size_t first = static_cast<const std::byte*>(address) - found->first;
  const std::size_t end = first + bytes;
  require(block.device == moment.device, work, " on device ", moment.device, " uses memory of device ", block.device);
  require(end <= block.size, work, " was given ", end - block.size, " bytes more than were allocated");
  require(std::ranges::equal(block.earlier_owners, moment.clock, std::less_equal<>()), work, " on stream ",
          moment.stream, " may get memory that was freed while another stream still used it");
  for (const Use& use : block.uses) {
    const bool conflicts = use.first < end && first < use.end && (writes || use.writes);
    require(!conflicts || use.tick <= moment.clock.at(use.stream), work, " on stream ", moment.stream,
            " does not wait for ", use.work, " on stream ", use.stream, ", which uses the same memory");
  }
  // Whatever would clash with one of these now clashes with this use.
  std::erase_if(block.uses, [&](const Use& use) {
    return first <= use.first && use.end <= end && (writes || (!use.writes && use.stream == moment.stream));
  });
  block.uses.push_back({moment.stream, moment.tick(), first, end, writes, std::string(work)});
  return block.values + first;
}

void check_guards(std::string_view work, const void* address) {
  const std::lock_guard lock(memory().mutex);
  const Block& block = memory().find(address)->second;
  static const std::vector<std::byte> kIntact(guard_size(), kGuard);
  for (const std::byte* const zone : {block.values - guard_size(), block.values + block.size}) {
    require(kIntact.empty() || std::memcmp(zone, kIntact.data(), kIntact.size()) == 0, work,
            " wrote out of bounds, beside an allocation of ", block.size, " bytes");
  }
}

Usage usage(int device) {
  const std::lock_guard lock(memory().mutex);
  return memory().usage.at(device);
}

void forget_peak(int device) {
  const std::lock_guard lock(memory().mutex);
  memory().usage.at(device).peak = memory().usage.at(device).now;
}

void explain_host_access() {
  struct sigaction action {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &g_earlier_action);
}

}  // namespace caravan::emulated
