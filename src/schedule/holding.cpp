#include "schedule/holding.h"

#include <algorithm>

#include "base/math.h"

namespace caravan::schedule {

using layout::ScheduleKind;

double peak_held(const layout::Layout& layout, int micro_batches, int rank) {
  const int p = layout.pp;
  double held = p;
  if (layout.schedule == ScheduleKind::GPipe) held = micro_batches;
  if (layout.schedule == ScheduleKind::OneFOneB) held = p - rank;
  if (layout.schedule == ScheduleKind::DualPipeV) held = p + 0.5;
  if (layout.schedule == ScheduleKind::Interleaved) {
    const int round = ceil_div(micro_batches, std::max(micro_batches / p, 1));
    held = (2.0 * (p - 1 - rank) + (layout.vpp - 1.0) * round + 1) / layout.vpp;
  }
  return std::min<double>(held, micro_batches);
}

int surely_held(const layout::Layout& layout, int micro_batches, int chunk) {
  const int p = layout.pp;
  int held = p - chunk;
  if (layout.schedule == ScheduleKind::GPipe) held = micro_batches;
  if (layout.schedule == ScheduleKind::ZbH1) held = p;
  if (is_v_shaped(layout.schedule)) held = chunk < p ? 2 * p - 1 - chunk : 2 * p - chunk;
  if (layout.schedule == ScheduleKind::Interleaved) {
    const int after = layout.chunks() - 1 - chunk;
    held = std::min(p, 2 * after + 1);
  }
  return std::min(held, micro_batches);
}

}  // namespace caravan::schedule
