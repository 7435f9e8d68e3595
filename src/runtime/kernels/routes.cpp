#include "runtime/kernels/routes.h"

#include "runtime/kernels/gpu/launch.h"
#include "runtime/kernels/transfer.h"

namespace caravan::kernels {
namespace {

using Index = std::int64_t;
using enum gpu::Access;

gpu::Hop arguments_for(gpu::Launch& launch, const Hop& hop, const Routes& routes, Index size) {
  return {.slots = launch.values<int>(routes.slots_RW, Read),
          .holders = launch.values<int>(hop.holders, Read),
          .size = c10::checked_convert<int>(size, "a count of routes"),
          .width = static_cast<int>(routes.slots_RW.size(1)),
          .slots_each = routes.slots / static_cast<int>(hop.holders.numel()),
          .deduplicate = hop.deduplicate};
}

struct HopOnHost {
  HopOnHost(const Hop& hop, const Routes& routes)
      : slots(download<int>(routes.slots_RW)),
        holders(download<int>(hop.holders)),
        width(routes.slots_RW.size(1)),
        slots_each(routes.slots / static_cast<int>(holders.size())),
        deduplicate(hop.deduplicate) {}

  int holder_of(int slot) const { return slot < 0 ? -1 : holders[slot / slots_each]; }

  /// For each route, the holder or else the member for which it needs a copy of its row; negative if it needs none.
  std::vector<int> targets(bool next_holder) const {
    std::vector<int> all(slots.size(), -1);
    std::vector<Index> last_row(holders.size(), -1);
    for (Index i = 0; i < std::ssize(slots); ++i) {
      if (slots[i] < 0) continue;
      const int target = next_holder ? holder_of(slots[i]) : slots[i] / slots_each;
      if (std::exchange(last_row[target], i / width) != i / width || !deduplicate) all[i] = target;
    }
    return all;
  }

  std::vector<int> slots;
  std::vector<int> holders;
  Index width;
  int slots_each;
  bool deduplicate;
};

std::vector<Index> histogram(const std::vector<int>& keys, Index size) {
  std::vector<Index> counts(size);
  for (const int key : keys) {
    if (key >= 0) ++counts[key];
  }
  return counts;
}

}  // namespace

SlotTable::SlotTable(const placement::Placement& placement, int member, int slices, at::Device device)
    : member_(member), slices_(slices), slots_each_(placement.slots_per_member()), slots_(placement.slots() * slices) {
  std::size_t most = 1;
  bool renumbers = slices > 1;
  for (int expert = 0; expert < placement.experts(); ++expert) {
    most = std::max(most, placement.slots_of(ExpertId(expert)).size());
    renumbers = renumbers || placement.slots_of(ExpertId(expert)) != std::vector{expert};
  }
  if (!renumbers) return;
  std::vector<int> table(placement.experts() * (1 + most));
  for (int expert = 0; expert < placement.experts(); ++expert) {
    int* const row = &table[expert * (1 + most)];
    for (const int slot : placement.slots_of(ExpertId(expert)))
      row[++row[0]] = slot + slot / slots_each_ * slots_each_ * (slices - 1);
  }
  table_ = upload(table, device).view({placement.experts(), -1});
}

Routes SlotTable::routes_of(Path path, const at::Tensor& choices) const {
  if (!table_.defined()) return {choices, slots_};
  const int top_k = static_cast<int>(choices.size(1));
  const int table_width = static_cast<int>(table_.size(1));
  const std::array<Index, 2> shape{choices.size(0), Index{top_k} * slices_};
  if (gpu::runs(path, choices)) {
    const at::Tensor slots = choices.new_empty(shape);
    gpu::Launch launch(choices);
    launch(gpu::FindSlots{launch.values<int>(choices, Read), launch.values<int>(table_, Read),
                          launch.values<int>(slots, Write), static_cast<int>(choices.numel()), top_k, table_width,
                          member_, slices_, slots_each_},
           gpu::a_thread_each(choices.numel()));
    return {slots, slots_};
  }
  const std::vector<int> table = download<int>(table_);
  std::vector<int> slots;
  Index i = 0;
  for (const int expert : download<int>(choices)) {
    const int* const copies = &table[Index{std::max(expert, 0)} * table_width];
    const int slot = copies[1 + (i++ / top_k + member_) % copies[0]];
    for (int slice = 0; slice < slices_; ++slice) slots.push_back(expert < 0 ? -1 : slot + slice * slots_each_);
  }
  return {upload(slots, choices.device()).view(shape), slots_};
}

Hop::Counts Hop::count(const Routes& routes) const {
  const Index members = holders.numel();
  if (!gpu::runs(path, holders)) {
    const HopOnHost host(*this, routes);
    return {histogram(host.targets(true), members), histogram(host.targets(false), members),
            histogram(host.slots, routes.slots)};
  }
  const at::Tensor counts = holders.new_zeros({2 * members + routes.slots});
  gpu::Launch launch(holders);
  launch(gpu::CountRoutes{arguments_for(launch, *this, routes, routes.slots_RW.numel()),
                          launch.values<int>(counts, Update), static_cast<int>(members)},
         gpu::a_thread_each(routes.slots_RW.numel()));
  const std::vector<int> all = download<int>(counts);
  const auto first = all.begin();
  return {{first, first + members}, {first + members, first + 2 * members}, {first + 2 * members, all.end()}};
}

Permutation Hop::sort(const Routes& routes, Index copies) const {
  const at::Tensor& slots = routes.slots_RW;
  at::Tensor keys;
  if (gpu::runs(path, holders)) {
    keys = slots.new_empty(slots.sizes());
    gpu::Launch launch(holders);
    launch(gpu::FindHolders{arguments_for(launch, *this, routes, slots.numel()), launch.values<int>(keys, Write)},
           gpu::a_thread_each(slots.numel()));
  } else {
    keys = upload(HopOnHost(*this, routes).targets(true), slots.device()).view(slots.sizes());
  }
  return sort_by_key(path, keys, static_cast<int>(holders.numel()), copies);
}

at::Tensor Hop::slots_of_copies(const Routes& routes, const Permutation& copies, bool last) const {
  const std::array<Index, 2> shape{copies.size(), deduplicate ? routes.slots_RW.size(1) : 1};
  if (gpu::runs(path, holders)) {
    at::Tensor slots = holders.new_empty(shape);
    gpu::Launch launch(holders);
    launch(gpu::RoutesOfCopies{arguments_for(launch, *this, routes, slots.numel()),
                               launch.values<int>(copies.sources, Read), launch.values<int>(slots, Write), last},
           gpu::a_thread_each(slots.numel()));
    return slots;
  }
  const HopOnHost host(*this, routes);
  std::vector<int> slots;
  for (const int source : download<int>(copies.sources)) {
    for (const int slot : std::span(host.slots).subspan(source - source % shape[1], shape[1])) {
      const bool comes_along = host.holder_of(slot) == host.holder_of(host.slots[source]);
      slots.push_back(!comes_along ? -1 : last ? slot % host.slots_each : slot);
    }
  }
  return upload(slots, holders.device()).view(shape);
}

}  // namespace caravan::kernels
