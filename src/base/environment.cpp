#include "base/environment.h"

#include <cstdlib>

namespace caravan {

std::string environment(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string expand_home(const std::string& path) {
  const std::string home = environment("HOME");
  return path.starts_with("~/") && !home.empty() ? home + path.substr(1) : path;
}

std::string cache_folder() {
  if (const std::string cache = environment("XDG_CACHE_HOME"); cache.starts_with('/')) return cache + "/caravan";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/caravan";
}

}  // namespace caravan
