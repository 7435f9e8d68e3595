#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

namespace caravan::data {

/// A file that is mapped a window at a time, so that neither resident pages nor page tables grow with its size. A
/// read fails once the file has been written to.
class MappedFile {
 public:
  class Window {
   public:
    Window(const MappedFile& file, std::int64_t offset, std::int64_t size);
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window();

    /// The values need not be aligned.
    template <typename T>
    T at(std::int64_t index) const {
      T value;
      std::memcpy(&value, first_ + index * sizeof value, sizeof value);
      return value;
    }

   private:
    std::span<std::byte> pages_;
    const std::byte* first_ = nullptr;
  };

  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  /// As it was when the file was opened.
  std::int64_t size() const { return size_; }

  /// Reads all of it, so that a file which is only touched or added to can be told from one that is rewritten.
  void remember_contents();

  /// Copies, which for a few bytes is cheaper than a window.
  void read(std::int64_t offset, std::span<std::byte> bytes) const;

  template <typename T>
  T value_at(std::int64_t offset) const {
    T value{};
    read(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

 private:
  [[noreturn]] void report_cut() const;
  void copy(std::int64_t offset, std::span<std::byte> bytes) const;
  std::string sum_contents() const;
  void require_unchanged() const;

  std::string path_;
  std::int64_t size_;
  int descriptor_;
  /// Empty unless they are remembered.
  std::string contents_;
  /// In nanoseconds: the last write before it was opened, and the last change of any kind that proved harmless.
  std::int64_t written_ = 0;
  mutable std::atomic<std::int64_t> changed_ = 0;
};

}  // namespace caravan::data
