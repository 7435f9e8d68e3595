#include "worker/run_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "worker/launch.h"

namespace caravan::worker {

namespace fs = std::filesystem;

void RunFolder::check(const std::string& path) {
  if (path.empty()) throw InputError("--out is empty, but must name a folder");
  std::error_code ignored;
  fs::path existing = fs::absolute(path);
  while (!fs::exists(existing, ignored)) existing = existing.parent_path();
  if (!fs::is_directory(existing)) throw InputError("--out {}: {} is not a folder", path, existing.string());
  if (access(existing.c_str(), W_OK) != 0) throw InputError("--out {}: {}", path, std::strerror(errno));
}

RunFolder::RunFolder(const std::string& path) : metrics_path_(fs::path(path) / "metrics.jsonl") {
  fs::create_directories(path);
  fs::path earlier;
  for (int n = 1; earlier.empty() || fs::exists(earlier); ++n) earlier = fs::path(path) / "earlier" / std::to_string(n);
  for (const fs::path& result : {metrics_path_, fs::path(model_path(path))}) {
    if (!fs::exists(result)) continue;
    if (fs::create_directories(earlier)) say("Moved the results of an earlier run to " + earlier.string());
    fs::rename(result, earlier / result.filename());
  }
  metrics_.open(metrics_path_);
}

void RunFolder::record(const Json& metrics) {
  metrics_ << metrics.on_one_line() + '\n' << std::flush;
  if (!metrics_) throw RunError("cannot write {}: {}", metrics_path_.string(), std::strerror(errno));
}

}  // namespace caravan::worker
