#pragma once

#include <string>

namespace caravan {

/// Empty if the variable is not set.
std::string environment(const char* name);

/// With a leading "~/" replaced, as a shell replaces it.
std::string expand_home(const std::string& path);

/// Caravan's own folder in the user's cache, or empty if the user has no place for one.
std::string cache_folder();

}  // namespace caravan
