#include "runtime/run/growing_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace caravan::run {

void GrowingFile::add(std::string_view bytes) {
  constexpr std::size_t kMostWaiting = std::size_t{16} << 20U;
  waiting_ += bytes;
  const int descriptor = open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  while (descriptor >= 0 && !waiting_.empty()) {
    const ssize_t written = write(descriptor, waiting_.data(), waiting_.size());
    if (written <= 0) break;
    waiting_.erase(0, written);
  }
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  failure_ = waiting_.empty() ? "" : fmt::format("cannot write {}: {}", path_, std::generic_category().message(cause));
  if (waiting_.size() > kMostWaiting) throw RunError("{}", failure_);
}

}  // namespace caravan::run
