#include "data/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "base/checksum.h"
#include "base/error.h"
#include "base/files.h"

namespace caravan::data {
namespace {

std::int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

}  // namespace

static_assert(std::endian::native == std::endian::little, "shards are little-endian");

MappedFile::MappedFile(const std::string& path)
    : path_(path), size_(InputFile(path).size()), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw InputError("cannot read {}: {}", path, std::strerror(errno));
  struct stat status {};
  fstat(descriptor_, &status);
  written_ = nanoseconds(status.st_mtim);
  changed_ = nanoseconds(status.st_ctim);
}

MappedFile::~MappedFile() { close(descriptor_); }

void MappedFile::report_cut() const {
  throw RunError("{} changed during the run: it no longer has its {} bytes", path_, size_);
}

std::string MappedFile::sum_contents() const {
  constexpr std::int64_t kBlock = 1 << 20;
  std::string sums;
  std::string block;
  for (std::int64_t offset = 0; offset < size_; offset += kBlock) {
    block.resize(std::min(kBlock, size_ - offset));
    copy(offset, std::as_writable_bytes(std::span(block)));
    sums += checksum(block);
  }
  return checksum(sums);
}

void MappedFile::remember_contents() { contents_ = sum_contents(); }

void MappedFile::require_unchanged() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0 || status.st_size < size_) report_cut();
  if (nanoseconds(status.st_ctim) == changed_) return;
  if (contents_.empty() ? nanoseconds(status.st_mtim) != written_ : sum_contents() != contents_)
    throw RunError("{} changed during the run: it was written to. Put it back as it was, and resume", path_);
  changed_ = nanoseconds(status.st_ctim);
}

void MappedFile::read(std::int64_t offset, std::span<std::byte> bytes) const {
  copy(offset, bytes);
  require_unchanged();
}

void MappedFile::copy(std::int64_t offset, std::span<std::byte> bytes) const {
  for (std::int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t count = pread(descriptor_, &bytes[done], bytes.size() - done, offset + done);
    if (count == 0) report_cut();
    if (count > 0) done += count;
    if (count < 0 && errno != EINTR) throw RunError("cannot read {}: {}", path_, std::strerror(errno));
  }
}

MappedFile::Window::Window(const MappedFile& file, std::int64_t offset, std::int64_t size) {
  if (size == 0) return;
  // To touch a page beyond the end of a file would kill the process.
  file.require_unchanged();
  if (offset + size > file.size_) file.report_cut();
  const std::int64_t lead = offset % sysconf(_SC_PAGESIZE);
  const auto length = static_cast<std::size_t>(lead + size);
  void* const start = mmap(nullptr, length, PROT_READ, MAP_SHARED | MAP_POPULATE, file.descriptor_, offset - lead);
  if (start == MAP_FAILED) throw RunError("cannot map {}: {}", file.path_, std::strerror(errno));
  pages_ = {static_cast<std::byte*>(start), length};
  first_ = &pages_[lead];
}

MappedFile::Window::~Window() {
  if (!pages_.empty()) munmap(pages_.data(), pages_.size());
}

}  // namespace caravan::data
