#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/json_writer.h"
#include "base/names.h"

namespace caravan::cli {

/// The folders of presets/ whose files users name.
enum class PresetKind { Models, Clusters, Accelerators, Frameworks };
constexpr auto names(PresetKind /*tag*/) {
  return std::to_array<std::string_view>({"models", "clusters", "accelerators", "frameworks"});
}

std::string presets_text(const std::vector<PresetKind>& kinds);
Json presets_json(const std::vector<PresetKind>& kinds);

}  // namespace caravan::cli
