#pragma once

#include <string>
#include <string_view>

namespace caravan::run {

/// A file that a run adds to. What the disk has no room for waits in memory, since a checkpoint that fills the disk
/// gives its room back when it fails.
class GrowingFile {
 public:
  explicit GrowingFile(std::string path) : path_(std::move(path)) {}

  /// Throws only when many megabytes are waiting.
  void add(std::string_view bytes);
  /// Why bytes are waiting; empty if none are.
  const std::string& failure() const { return failure_; }

 private:
  std::string path_;
  std::string waiting_;
  std::string failure_;
};

}  // namespace caravan::run
