#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "base/encoding.h"
#include "base/error.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, Close>;

std::string last_error() { return std::generic_category().message(errno); }

File open_for_reading(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw InputError("cannot read {}: it is a folder", path);
  File file(std::fopen(path.c_str(), "rbe"));
  if (!file) throw InputError("cannot read {}: {}", path, last_error());
  return file;
}

/// Devices and pipes cannot be replaced by renaming.
bool is_stream(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

std::string draft_of(const std::string& path) { return fmt::format("{}.{}.partial", path, getpid()); }

std::atomic<const char*>& open_draft() {
  static constinit std::atomic<const char*> draft = nullptr;
  return draft;
}

}  // namespace

std::string decode_text(std::string_view bytes) { return to_utf8(bytes, encoding_of(bytes)); }

std::string read_text(const std::string& path) {
  const File file = open_for_reading(path);
  std::string bytes;
  char block[1U << 16U];
  while (const std::size_t count = std::fread(block, 1, sizeof block, file.get())) {
    if (bytes.empty()) refuse_binary(path, {block, count});
    bytes.append(block, count);
    if (bytes.size() > kMaxTextBytes) {
      throw InputError("{} is larger than {} MiB, the limit for a file of its kind", path, kMaxTextBytes >> 20U);
    }
  }
  if (std::ferror(file.get()) != 0) throw InputError("cannot read {}: {}", path, last_error());
  return decode_text(bytes);
}

std::string read_opening(const std::string& path) {
  std::error_code ignored;
  const File file(fs::is_regular_file(path, ignored) ? std::fopen(path.c_str(), "rbe") : nullptr);
  std::string bytes(1U << 16U, '\0');
  bytes.resize(file ? std::fread(bytes.data(), 1, bytes.size(), file.get()) : 0);
  return decode_text(bytes);
}

void check_writable(const std::string& path) {
  if (path.empty()) throw InputError("cannot write a file whose name is empty");
  if (fs::path(draft_of(path)).filename().string().size() > NAME_MAX) {
    throw InputError("cannot write {}: its name is too long", path);
  }
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw InputError("cannot write {}: it is a folder", path);
  const fs::path folder = fs::absolute(path, ignored).parent_path();
  if (access(is_stream(path) ? path.c_str() : (folder / ".").c_str(), W_OK) != 0) {
    throw InputError("cannot write {}: {}", path, last_error());
  }
}

void flush_to_disk(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems cannot do it for a folder, and have no need to.
  const bool flushed = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const std::string cause = last_error();
  if (descriptor >= 0) close(descriptor);
  if (!flushed) throw RunError("cannot write {}: {}", path, cause);
}

void write_text(const std::string& path, std::string_view text) {
  check_writable(path);
  const bool in_place = is_stream(path);
  const std::string target = in_place ? path : fs::weakly_canonical(path).string();
  const std::string draft = in_place ? path : draft_of(target);
  if (!in_place) open_draft() = draft.c_str();
  const File file(std::fopen(draft.c_str(), "wbe"));
  if (struct stat old{}; file && !in_place && stat(target.c_str(), &old) == 0)
    fchmod(fileno(file.get()), old.st_mode & ALLPERMS);
  const bool written = file && std::fwrite(text.data(), 1, text.size(), file.get()) == text.size() &&
                       std::fflush(file.get()) == 0 && (in_place || std::rename(draft.c_str(), target.c_str()) == 0);
  open_draft() = nullptr;
  if (written) return;
  const std::string cause = last_error();
  if (!in_place) unlink(draft.c_str());
  throw RunError("cannot write {}: {}", path, cause);
}

void discard_draft() {
  if (const char* const draft = open_draft()) unlink(draft);
}

bool is_read_once(const std::string& path) {
  return is_stream(path) || path == "/dev/stdin" || path.starts_with("/dev/fd/") || path.starts_with("/proc/self/");
}

InputFile::InputFile(const std::string& path) : path_(path) {
  if (is_stream(path)) throw InputError("cannot read {}: it must be a regular file, not a pipe or a device", path);
  const File file = open_for_reading(path);
  size_ = static_cast<std::int64_t>(fs::file_size(path));
  descriptor_ = fcntl(fileno(file.get()), F_DUPFD_CLOEXEC, 0);
  if (descriptor_ < 0) throw InputError("cannot read {}: {}", path, last_error());
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw RunError("cannot read {}: {}", path_, last_error());
    if (count == 0) throw RunError("{} changed during the run: it no longer has its {} bytes", path_, size_);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

}  // namespace caravan
