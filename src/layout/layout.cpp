#include "layout/layout.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "layout/settings.h"

namespace caravan::layout {

int default_batch(int seq, int gpus) {
  const double wanted = std::max(1.0, 0x1p22 / seq);
  if (gpus <= wanted) return gpus * static_cast<int>(std::lround(wanted / gpus));
  return std::ranges::min(divisors(gpus), {}, [&](int batch) { return std::abs(std::log(batch / wanted)); });
}

Layout completed(const LayoutChoices& choices, int default_zero) {
  Layout layout = *choices;
  if (!choices.has(&Layout::vpp) && is_v_shaped(layout.schedule)) layout.vpp = 2;
  if (!choices.has(&Layout::schedule) && layout.vpp > 1) layout.schedule = ScheduleKind::Interleaved;
  if (!choices.has(&Layout::zero)) layout.zero = default_zero;
  if (!choices.has(&Layout::recompute) && choices.has(&Layout::recomputed_per_chunk))
    layout.recompute = Recompute::Full;
  layout.sequence_parallel = layout.tp > 1 && choices[&Layout::sequence_parallel].value_or(true);
  return layout;
}

std::string describe(const Layout& layout, const Job& job) {
  const auto degree = [](std::string_view name, int value, std::string_view after) {
    return value > 1 ? fmt::format("{}{}{}", name, value, after) : "";
  };
  std::vector<std::string> parts{degree("TP", layout.tp, " x ") + degree("CP", layout.cp, " x ") +
                                 degree("PP", layout.pp, " x ") + fmt::format("DP{}", layout.dp(job)) +
                                 degree(" with EP", layout.ep, "") + degree(" and ETP", layout.etp, "")};
  if (layout.pp > 1) parts.push_back(std::string(name_of(layout.schedule)) + degree(" in ", layout.vpp, " chunks"));
  if (layout.order == Order::DataLast) parts.emplace_back("pipeline inside data parallelism");
  if (!layout.layers_per_chunk.empty()) parts.emplace_back("layers balanced by cost");
  const std::string_view amount = layout.recomputed_per_chunk.empty() ? name_of(layout.recompute) : "partial";
  parts.push_back(fmt::format("micro-batch {}, ZeRO-{}{}, {} recomputation", layout.micro_batch, layout.zero,
                              layout.shard_degree > 0 ? fmt::format(" over {} ranks", layout.shard_degree) : "",
                              layout.recompute == Recompute::None ? "no" : amount));
  if (layout.tp > 1 && !layout.sequence_parallel) parts.emplace_back("no sequence parallelism");
  if (layout.offload != Offload::None) parts.push_back(fmt::format("{} offloaded", name_of(layout.offload)));
  return join(parts);
}

std::string as_flags(const Layout& layout) {
  // All that the other flags do not imply. The micro-batch and the ZeRO stage are always spelt out.
  const Layout implied{.micro_batch = 0,
                       .zero = -1,
                       .sequence_parallel = layout.tp > 1,
                       .schedule = layout.vpp > 1 ? ScheduleKind::Interleaved : ScheduleKind::OneFOneB};
  std::vector<std::string> flags;
  for_each_difference(layout, implied, [&](const Setting& setting) { flags.push_back(join(setting.words(), " ")); });
  return join(flags, " ");
}

}  // namespace caravan::layout
