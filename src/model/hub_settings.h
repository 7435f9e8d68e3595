#pragma once

#include <filesystem>
#include <string>

#include "base/download.h"

// The environment, read as huggingface_hub reads it.
namespace caravan::model {

std::filesystem::path hub_cache_folder();
/// Where the Hub's library lets other programs keep files of their own.
std::filesystem::path hub_assets_folder();

/// The variable that forbids the network; empty if none does.
std::string hub_offline_variable();

/// It may hold a password.
std::string hub_endpoint();

struct HubToken {
  /// Empty if the user has none.
  std::string secret;
  /// The variable or file that holds it.
  std::string source;
};
HubToken hub_token();

/// For a small file at `path` of the endpoint.
HttpRequest hub_request(const std::string& path, const HubToken& token);

}  // namespace caravan::model
