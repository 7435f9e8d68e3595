#pragma once

#include <filesystem>
#include <functional>

namespace caravan::run {

/// Has `fill` write a folder of about so many bytes, which then appears whole or not at all. Refuses one that holds
/// anything, and a disk without the room.
void write_new_folder(const std::filesystem::path& folder, double bytes,
                      const std::function<void(const std::filesystem::path&)>& fill);

}  // namespace caravan::run
