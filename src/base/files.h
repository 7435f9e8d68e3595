#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace caravan {

/// The largest settings file that is read: a model config, a cluster file or an index of weights.
inline constexpr std::size_t kMaxTextBytes = std::size_t{32} << 20U;

/// The file as UTF-8 with LF line ends, whether it was saved as UTF-8, UTF-16 or Latin-1, with or without a
/// byte-order mark. Pipes work too.
std::string read_text(const std::string& path);

/// The same conversion, for bytes that are in memory.
std::string decode_text(std::string_view bytes);

/// The first 64 KiB as text, to tell what kind of file it is. Empty for all but a regular file that can be read.
std::string read_opening(const std::string& path);

/// Writes beside `path` and renames, so that a failure leaves an existing file whole.
void write_text(const std::string& path, std::string_view text);

/// For the handler of a signal that ends the process: removes what `write_text` has not yet renamed.
void discard_draft();

/// Returns once a file's bytes, or a folder's entries, would outlast a loss of power.
void flush_to_disk(const std::string& path);

/// Refuses a path that `write_text` could not write, so that no work is done in vain.
void check_writable(const std::string& path);

/// Whether `path` is a pipe, a device or one of this process's descriptors, which another process cannot read again.
bool is_read_once(const std::string& path);

/// A regular file of any size, read in parts. A mapping would crash the process if the file were cut short.
class InputFile {
 public:
  explicit InputFile(const std::string& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::string& path() const { return path_; }
  /// As it was when the file was opened.
  std::int64_t size() const { return size_; }
  /// Fills `bytes` from `offset`. They must lie within `size()`.
  void read(std::int64_t offset, std::span<std::byte> bytes) const;

 private:
  std::string path_;
  int descriptor_ = -1;
  std::int64_t size_ = 0;
};

}  // namespace caravan
