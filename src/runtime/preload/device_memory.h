#pragma once

namespace caravan::preload {

/// Whether CUDA or HIP knows the address, if the program has loaded either. It loads neither itself.
bool is_device_memory(const void* address);

}  // namespace caravan::preload
