#include "layout/layout.h"

#include "base/names.h"

namespace caravan::layout {

Layout LayoutChoices::completed(int usual_zero) const {
  return {.tp = tp.value_or(1),
          .cp = cp.value_or(1),
          .pp = pp.value_or(1),
          .vpp = vpp.value_or(schedule && is_v_shaped(*schedule) ? 2 : 1),
          .ep = ep.value_or(1),
          .etp = etp.value_or(1),
          .micro_batch = micro_batch.value_or(1),
          .zero = zero.value_or(usual_zero),
          .recompute = recompute.value_or(recomputed_per_chunk ? Recompute::Full : Recompute::None),
          .offload = offload.value_or(Offload::None),
          .sequence_parallel = tp.value_or(1) > 1 && sequence_parallel.value_or(true),
          .schedule = schedule.value_or(vpp.value_or(1) > 1 ? ScheduleKind::Interleaved : ScheduleKind::OneFOneB),
          .order = order.value_or(Order::PipelineLast),
          .layers_per_chunk = layers_per_chunk.value_or(std::vector<int>()),
          .recomputed_per_chunk = recomputed_per_chunk.value_or(std::vector<int>())};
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
  parts.push_back(fmt::format("micro-batch {}, ZeRO-{}, {} recomputation", layout.micro_batch, layout.zero,
                              layout.recompute == Recompute::None ? "no" : amount));
  if (layout.tp > 1 && !layout.sequence_parallel) parts.emplace_back("no sequence parallelism");
  if (layout.offload != Offload::None) parts.push_back(fmt::format("{} offloaded", name_of(layout.offload)));
  return join(parts);
}

std::string as_flags(const Layout& layout) {
  std::string flags;
  for (const auto& [name, value] : {std::pair{"tp", layout.tp},
                                    {"cp", layout.cp},
                                    {"pp", layout.pp},
                                    {"vpp", layout.vpp},
                                    {"ep", layout.ep},
                                    {"etp", layout.etp}}) {
    if (value > 1) flags += fmt::format("--{} {} ", name, value);
  }
  flags += fmt::format("--micro-batch {} --zero {}", layout.micro_batch, layout.zero);
  if (layout.recompute != Recompute::None) flags += fmt::format(" --recompute {}", name_of(layout.recompute));
  if (layout.offload != Offload::None) flags += fmt::format(" --offload {}", name_of(layout.offload));
  if (layout.tp > 1 && !layout.sequence_parallel) flags += " --no-sequence-parallel";
  if (layout.schedule != LayoutChoices{.vpp = layout.vpp}.completed(0).schedule) {
    flags += fmt::format(" --schedule {}", name_of(layout.schedule));
  }
  if (layout.order != Order::PipelineLast) flags += fmt::format(" --order {}", name_of(layout.order));
  if (!layout.layers_per_chunk.empty()) flags += " --layers-per-chunk " + join(layout.layers_per_chunk, ",");
  if (!layout.recomputed_per_chunk.empty())
    flags += " --recomputed-per-chunk " + join(layout.recomputed_per_chunk, ",");
  return flags;
}

}  // namespace caravan::layout
