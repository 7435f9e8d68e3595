#pragma once

#include <cstddef>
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

/// Writes beside `path` and renames, so that a failure leaves an existing file whole.
void write_text(const std::string& path, std::string_view text);

/// Refuses a path that `write_text` could not write, so that no work is done in vain.
void check_writable(const std::string& path);

/// A read-only view of a file of any size.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const unsigned char> bytes() const { return {static_cast<const unsigned char*>(data_), size_}; }
  /// Takes the pages read so far out of this process's resident memory. The view stays valid.
  void release_pages() const;

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace caravan
