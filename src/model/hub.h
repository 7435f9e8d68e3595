#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/hub_id.h"

// Ids on the Hugging Face Hub. python/caravan/_hub.py has huggingface_hub fetch and cache their files.
namespace caravan::model {

/// The id that an argument means. Nothing if it is a file or a folder, or looks like a path to one that is missing.
/// What is neither a path nor a sound id is refused.
std::optional<HubId> find_hub_id(const std::string& argument);

struct HubFile {
  std::string text;
  /// Empty if the server does not name it.
  std::string commit;
};

/// The first of these small JSON files that the repository has. It comes from the Hub, and goes into the cache; or
/// from the cache, for a commit, offline, and if the Hub fails.
HubFile read_from_hub(const HubId& id, const std::vector<std::string>& files);

/// The repository's folder in the cache, which need not exist.
std::filesystem::path hub_folder(const HubId& id);

}  // namespace caravan::model
