#include "routing/placement.h"

namespace caravan::routing {

Placement Placement::in_order(int experts, int members) {
  std::vector<ExpertId> table(experts);
  for (int i = 0; i < experts; ++i) table[i] = ExpertId(i);
  return {std::move(table), members};
}

Placement::Placement(std::vector<ExpertId> table, int members)
    : table_(std::move(table)), slot_of_(table_.size()), members_(members) {
  for (int slot = 0; slot < slots(); ++slot) slot_of_.at(table_[slot].index()) = slot;
}

std::vector<ExpertId> Placement::experts_of(int member) const {
  const auto first = table_.begin() + std::ptrdiff_t{member} * slots_per_member();
  return {first, first + slots_per_member()};
}

}  // namespace caravan::routing
