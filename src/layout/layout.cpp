#include "layout/layout.h"

#include "base/names.h"

namespace caravan::layout {

Layout LayoutChoices::completed() const {
  const Layout defaults;
  return {.pp = pp.value_or(defaults.pp),
          .ep = ep.value_or(defaults.ep),
          .micro_batch = micro_batch.value_or(defaults.micro_batch),
          .zero = zero.value_or(defaults.zero),
          .recompute = recompute.value_or(defaults.recompute)};
}

std::string describe(const Layout& layout, const Job& job) {
  return fmt::format("PP{} x DP{} with EP{}, micro-batch {}, ZeRO-{}, {} recomputation", layout.pp, layout.dp(job),
                     layout.ep, layout.micro_batch, layout.zero,
                     layout.recompute == Recompute::None ? "no" : name_of(layout.recompute));
}

std::string as_flags(const Layout& layout) {
  return fmt::format("--pp {} --ep {} --micro-batch {} --zero {} --recompute {}", layout.pp, layout.ep,
                     layout.micro_batch, layout.zero, name_of(layout.recompute));
}

std::vector<LayerRange> split_layers(int layers, int stages) {
  const int extra = layers % stages;
  // Later stages hold fewer micro-batches in flight, so the extra layers go as late as they can.
  const int first_with_extra = stages - 1 - extra;
  std::vector<LayerRange> ranges;
  for (int stage = 0, next = 0; stage < stages; ++stage) {
    const bool has_extra = stage >= first_with_extra && stage < stages - 1;
    ranges.push_back({next, layers / stages + (has_extra ? 1 : 0)});
    next = ranges.back().end();
  }
  return ranges;
}

}  // namespace caravan::layout
