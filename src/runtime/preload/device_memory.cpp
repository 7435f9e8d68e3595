#include "runtime/preload/device_memory.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace caravan::preload {
namespace {

/// cuPointerGetAttribute and hipPointerGetAttribute, which return 0 on success.
using Query = int (*)(void* answer, int attribute, const void* address);
/// hipPeekAtLastError, and hipGetLastError, which also clears it.
using LastError = int (*)();

struct Memory {
  /// The kinds of memory are numbered differently from version to version, but 0 is always plain host memory. Pinned
  /// host memory may count as the device's, which only leaves it to the MPI library.
  bool holds(const void* address) const {
    constexpr int kMemoryType = 2;
    // HIP takes a host address for an error, and would report that to the program's next check of a kernel launch.
    const bool clean = peek != nullptr && clear != nullptr && peek() == 0;
    unsigned kind = 0;
    if (query(&kind, kMemoryType, address) == 0) return kind != 0;
    if (clean) clear();
    return false;
  }

  Query query;
  LastError peek;
  LastError clear;
};

struct Runtime {
  std::string_view library;
  const char* function;
};
constexpr std::array kRuntimes{Runtime{"libcuda.so", "cuPointerGetAttribute"},
                               Runtime{"libamdhip64.so", "hipPointerGetAttribute"}};

/// How many libraries the process has loaded so far.
unsigned long long libraries_loaded() {
  unsigned long long count = 0;
  const auto read = [](dl_phdr_info* library, std::size_t /*size*/, void* answer) {
    *static_cast<unsigned long long*>(answer) = library->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read, &count);
  return count;
}

std::vector<Memory> find_memories() {
  std::vector<std::string> paths;
  const auto list = [](dl_phdr_info* library, std::size_t /*size*/, void* answer) {
    static_cast<std::vector<std::string>*>(answer)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(list, &paths);
  std::vector<Memory> memories;
  for (const std::string& path : paths) {
    for (const auto& [library, function] : kRuntimes) {
      if (!std::string_view(path).substr(path.rfind('/') + 1).starts_with(library)) continue;
      // The handle stays open, so that the function cannot be unloaded.
      void* const handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
      void* const symbol = handle == nullptr ? nullptr : dlsym(handle, function);
      if (symbol == nullptr) continue;
      memories.push_back({reinterpret_cast<Query>(symbol),
                          reinterpret_cast<LastError>(dlsym(handle, "hipPeekAtLastError")),
                          reinterpret_cast<LastError>(dlsym(handle, "hipGetLastError"))});
    }
  }
  return memories;
}

}  // namespace

bool is_device_memory(const void* address) {
  thread_local unsigned long long seen = 0;
  thread_local std::vector<Memory> memories;
  if (const unsigned long long loaded = libraries_loaded(); loaded != seen) {
    memories = find_memories();
    seen = loaded;
  }
  return std::ranges::any_of(memories, [&](const Memory& memory) { return memory.holds(address); });
}

}  // namespace caravan::preload
