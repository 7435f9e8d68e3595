#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/csv.h"

namespace caravan::placement {

inline constexpr int kMaxLoadExperts = 4096;
inline constexpr int kMaxLoadLayers = 1024;
/// Layers times experts.
inline constexpr int kMaxLoads = 262'144;

struct LayerLoads {
  /// As the file has it, or the row's number from 0.
  std::string name;
  /// If the name is a whole number.
  std::optional<int> number;
  std::vector<double> loads;
};

struct LoadFile {
  /// At least one, in the order of their numbers if all have one. All have the same number of experts.
  std::vector<LayerLoads> layers;
  /// What the file calls the expert whose load comes first: 0 or 1.
  int first_expert = 0;
};

/// Takes a row for each layer and expert, a row for each layer, or a row for each expert.
LoadFile read_loads(const CsvTable& table);

}  // namespace caravan::placement
