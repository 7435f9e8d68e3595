#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "model/hub_id.h"

namespace caravan::model {

/// One repository in the cache of huggingface_hub. Each write is atomic, and comes after all that it points to, so any
/// number of programs may share the folder.
class HubCache {
 public:
  explicit HubCache(const HubId& id);

  bool exists() const;
  /// The commit that the id's revision stands for here.
  std::optional<std::string> commit() const;
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  void store(const std::string& commit, const std::string& file, const std::string& etag,
             const std::string& bytes) const;

  /// Makes the revision stand for `commit`, unless programs that run offline would lose weights or a tokenizer by it.
  void advance(const std::string& commit) const;

  /// Where a file is kept if its server names no commit, which the library's layout has no place for.
  std::filesystem::path loose_path(const std::string& file) const;

 private:
  std::string revision_;
  std::filesystem::path folder_;
};

}  // namespace caravan::model
