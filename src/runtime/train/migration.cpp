#include "runtime/train/migration.h"

namespace caravan::train {
namespace {

using placement::Placement;
using Parcels = std::vector<Channel::Parcel>;

struct Spot {
  int member = 0;
  int slot = 0;
};

Spot spot_of(const Placement& placement, int slot) {
  return {slot / placement.slots_per_member(), slot % placement.slots_per_member()};
}

/// Calls `visit(owner, copy)` for every copy in the group, in the same order on each member.
template <typename Visit>
void for_each_copy(const Placement& placement, Visit visit) {
  for (int expert = 0; expert < placement.experts(); ++expert) {
    const std::vector<int>& slots = placement.slots_of(ExpertId(expert));
    for (std::size_t i = 1; i < slots.size(); ++i)
      visit(spot_of(placement, slots.front()), spot_of(placement, slots[i]));
  }
}

/// `owned` has one row for each expert that this member owns.
void move_owners(Channel& group, const Placement& now, const Placement& next, const at::Tensor& owned) {
  const int own = group.group().index();
  const at::Tensor slots = owned.view({now.owned_per_member(), -1});
  Parcels out;
  Parcels in;
  std::vector<std::pair<int, at::Tensor>> staying;
  for (int expert = 0; expert < now.experts(); ++expert) {
    const Spot from = spot_of(now, now.slots_of(ExpertId(expert)).front());
    const Spot to = spot_of(next, next.slots_of(ExpertId(expert)).front());
    if (from.member == own && to.member != own) out.push_back({to.member, slots[from.slot].clone()});
    if (from.member != own && to.member == own) in.push_back({from.member, slots[to.slot]});
    if (from.member == own && to.member == own && from.slot != to.slot)
      staying.emplace_back(to.slot, slots[from.slot].clone());
  }
  group.exchange(out, in);
  for (const auto& [slot, values] : staying) slots[slot].copy_(values);
}

}  // namespace

void add_gradients_of_copies(Channel& group, const nn::ExpertBank& bank, const nn::Parameter& stack) {
  Parcels out;
  Parcels in;
  std::vector<int> targets;
  for_each_copy(bank.placement(), [&](Spot owner, Spot copy) {
    if (copy.member == bank.member()) out.push_back({owner.member, stack.gradient[copy.slot]});
    if (owner.member != bank.member()) return;
    in.push_back({copy.member, stack.gradient.new_empty(stack.gradient[0].sizes())});
    targets.push_back(owner.slot);
  });
  group.exchange(out, in);
  for (const Channel::Parcel& parcel : out) parcel.tensor.zero_();
  for (std::size_t i = 0; i < in.size(); ++i) stack.gradient[targets[i]].add_(in[i].tensor);
}

void refresh_copies(Channel& group, const nn::ExpertBank& bank, const nn::Parameter& stack) {
  Parcels out;
  Parcels in;
  for_each_copy(bank.placement(), [&](Spot owner, Spot copy) {
    if (owner.member == bank.member()) out.push_back({copy.member, stack.value[owner.slot]});
    if (copy.member == bank.member()) in.push_back({owner.member, stack.value[copy.slot]});
  });
  group.exchange(out, in);
}

void migrate(Channel& group, nn::ExpertBank& bank, const Placement& next, Optimizer& optimizer) {
  optimizer.await_all_weights();
  const auto move = [&](const at::Tensor& owned) { move_owners(group, bank.placement(), next, owned); };
  for (const nn::Parameter* stack : bank.stacks()) optimizer.state_with(stack->value).rewrite(move);
  bank.place(next);
  for (const nn::Parameter* stack : bank.stacks()) optimizer.publish(stack->value);
}

}  // namespace caravan::train
