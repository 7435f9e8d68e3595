#pragma once

#include <c10/core/Allocator.h>

#include <string_view>

#include "gpu/emulated/streams.h"

// A device's addresses are pages that no one may touch; the values lie elsewhere, between two guard zones.
namespace caravan::emulated {

inline constexpr std::size_t kMemory = std::size_t{16} << 30U;

c10::Allocator& device_allocator();
c10::Allocator& pinned_allocator();
bool is_pinned(const void* host);

/// Returns where the host finds these bytes. It throws if they are not within one allocation of the moment's device, or
/// if other work with them might not have ended.
std::byte* touch(const Moment& moment, std::string_view work, const void* address, std::size_t bytes, bool writes);

/// Throws if anything has written just outside the allocation that holds `address`.
void check_guards(std::string_view work, const void* address);

struct Usage {
  std::size_t now = 0;
  std::size_t peak = 0;
};
Usage usage(int device);
void forget_peak(int device);

/// Has a fault on a device's address say what it is.
void explain_host_access();

}  // namespace caravan::emulated
