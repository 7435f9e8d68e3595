#pragma once

#include <string>
#include <vector>

#include "base/json_writer.h"
#include "placement/load_file.h"
#include "placement/placement.h"

namespace caravan::placement {

struct Balanced {
  std::vector<LayerLoads> layers;
  /// Where every layer's experts were.
  Placement before;
  /// One for each layer.
  std::vector<Placement> after;
};

std::string balance_text(const Balanced& balanced, bool with_placements);
Json balance_json(const Balanced& balanced);

}  // namespace caravan::placement
