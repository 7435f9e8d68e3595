#pragma once

#include <string>
#include <vector>

#include "data/manifest.h"

namespace caravan::data {

/// The files that a user's path stands for: shards, or else texts.
struct Source {
  std::string path;
  std::vector<ShardFiles> shards;
  /// Of the folders that `caravan tokenize` made.
  std::vector<Manifest> manifests;
  std::vector<std::string> texts;
  /// They name what a folder holds and is left out.
  std::vector<std::string> warnings;
};

/// What is wanted of a folder.
struct Selection {
  /// Its files for validation, if it has such. Otherwise those for validation and tests are left out.
  bool for_validation = false;
  /// The files of --validation, which are left out unless there is nothing else.
  std::vector<std::string> held_out;
  /// Where the command writes, which may lie inside it.
  std::string output;
};

/// `path` is a file, a shard's .bin, .idx or their common prefix, or a folder of either kind, with its subfolders.
/// Every file in those is taken, named in a warning, or refused.
Source find_source(const std::string& path, const Selection& selection = {});

/// The same for each path in turn. Texts that follow each other make one source.
std::vector<Source> find_sources(const std::vector<std::string>& paths, const Selection& selection);

/// The texts, and each shard's .bin file.
std::vector<std::string> files_of(const std::vector<Source>& sources);

/// "a", or "a, b, c and 7 more"
std::string some_of(const std::vector<std::string>& names);

}  // namespace caravan::data
