// A CSV table, and the experts' loads in it.

#include <cmath>

#include "base/files.h"
#include "fuzz/support.h"
#include "placement/load_file.h"
#include "placement/rebalance.h"

namespace caravan::fuzz {

void consume(std::string_view input) {
  const CsvTable table(decode_text(input), "loads.csv");
  for (const CsvRow& row : table.rows()) require(!row.cells.back().empty(), "a row ends with a filled cell");

  const placement::LoadFile file = placement::read_loads(table);
  const std::vector<double>& first = file.layers.at(0).loads;
  const int experts = static_cast<int>(first.size());
  require(experts > 0, "a layer has experts");
  for (const placement::LayerLoads& layer : file.layers) {
    require(layer.loads.size() == first.size(), "all layers have the same experts");
    for (const double load : layer.loads) require(std::isfinite(load) && load >= 0, "a load is a finite amount");
  }
  if (experts % 2 != 0 || experts > 16) return;
  const auto before = placement::Placement::in_order(experts, 2, 1);
  const double imbalance = placement::imbalance(placement::rebalance(before, first, {}), first);
  require(std::isfinite(imbalance) && imbalance <= placement::imbalance(before, first) + 1e-9,
          "balancing does no harm");
}

}  // namespace caravan::fuzz
