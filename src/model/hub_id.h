#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace caravan::model {

/// OWNER/NAME[@REVISION] on the Hugging Face Hub. No part of one can lead out of a folder or a URL's path.
struct HubId {
  static constexpr const char* kMain = "main";

  std::string repository;
  /// A branch, a tag, "refs/pr/N" or a commit.
  std::string revision = kMain;

  /// Nothing if `text` is not an id. No file or preset gives its model a name that is one.
  static std::optional<HubId> parse(std::string_view text);
  /// The rule that `text` breaks; empty if it is an id.
  static std::string_view fault_of(std::string_view text);

  std::string text() const { return revision == kMain ? repository : repository + '@' + revision; }
  HubId at(const std::string& commit) const { return {repository, commit}; }
};

/// Whether `name` is of letters, digits, '-', '_' and '.', and neither starts nor ends with '-' or '.'.
bool is_plain_name(std::string_view name);

}  // namespace caravan::model
