#include "data/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace caravan::data {
namespace {

class Turn {
 public:
  explicit Turn(const std::string& path) : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) throw InputError("cannot write {}: {}", path, std::strerror(errno));
    while (!(alone_ = flock(descriptor_, LOCK_EX) == 0) && errno == EINTR) continue;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { close(descriptor_); }

  bool alone() const { return alone_; }

  std::string refusal() const {
    std::string text(4096, '\0');
    text.resize(std::max<ssize_t>(0, pread(descriptor_, text.data(), text.size(), 0)));
    return text;
  }
  bool leave_refusal(std::string_view text) const { return pwrite(descriptor_, text.data(), text.size(), 0) > 0; }

 private:
  int descriptor_;
  bool alone_ = false;
};

}  // namespace

void with_file_lock(const std::string& lock, const std::function<void(bool alone)>& work) {
  const Turn turn(lock);
  if (const std::string refusal = turn.refusal(); !refusal.empty()) throw InputError("{}", refusal);
  try {
    work(turn.alone());
    unlink(lock.c_str());
  } catch (const Error& error) {
    // Removed first, so that only those who wait now can read it.
    if (unlink(lock.c_str()) == 0 && error.code() == ExitCode::BadInput) turn.leave_refusal(error.what());
    throw;
  }
}

}  // namespace caravan::data
