#include "placement/placement.h"

namespace caravan::placement {

Placement Placement::in_order(int experts, int members, int spare) {
  std::vector<std::vector<ExpertId>> lists(members);
  for (int i = 0; i < experts; ++i) lists[i / (experts / members)].emplace_back(i);
  return {std::move(lists), experts, spare};
}

Placement::Placement(std::vector<std::vector<ExpertId>> lists, int experts, int spare)
    : lists_(std::move(lists)), slots_of_(experts), spare_(spare) {
  for (int member = 0; member < members(); ++member) {
    for (int place = 0; place < std::ssize(lists_[member]); ++place) {
      std::vector<int>& slots = slots_of_.at(lists_[member][place].index());
      slots.insert(place < owned_per_member() ? slots.begin() : slots.end(), member * slots_per_member() + place);
    }
  }
}

}  // namespace caravan::placement
