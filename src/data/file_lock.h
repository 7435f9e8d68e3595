#pragma once

#include <functional>
#include <string>

namespace caravan::data {

/// Runs `work` while other processes that name the same lock file wait, so it should first look whether one of them
/// has done it. If it refuses its input, those who wait get that refusal and need not find it again. `alone` is false
/// on a file system without locks, where all work at once.
void with_file_lock(const std::string& lock, const std::function<void(bool alone)>& work);

}  // namespace caravan::data
