#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/report/output.h"
#include "placement/load_file.h"
#include "placement/placement.h"

// `caravan balance`.
namespace caravan::placement {

struct BalanceRequest {
  std::string loads;
  int ep = 1;
  int redundant_experts = 0;
  std::optional<double> min_gain;
  bool show_placements = false;
  Output output;
};
void list_settings(Settings& settings, BalanceRequest& request);

struct BalancedLayer {
  LayerLoads layer;
  Placement placement;
  double imbalance_before = 0;
  double imbalance_after = 0;
  int experts_moved = 0;
};
void list_columns(Columns<BalancedLayer>& columns);

struct Balance {
  /// Where every layer's experts were.
  Placement before;
  std::vector<BalancedLayer> layers;
  /// In text. JSON always has them.
  bool shows_placements = false;
};
void list_columns(Columns<Balance>& columns);
void compose(Document& document, const Balance& balance);

Balance run_balance(const BalanceRequest& request);

}  // namespace caravan::placement
