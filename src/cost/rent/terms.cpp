#include "cost/rent/terms.h"

#include <algorithm>
#include <cmath>

#include "base/presets.h"
#include "cost/offers/phrases.h"

namespace caravan::rent {
namespace {

TaskFeatures task_features(const Field& table) {
  TaskFeatures features{.zones = table["zones"].flag(),
                        .checkpoints = table["checkpoints"].choice<Storage>(),
                        .cuda_image = table["cuda_image"].text(),
                        .network_note = table["network_note"].text()};
  for (const Field& pattern : table["network_tier"].items()) features.network_tier.push_back(pattern.text());
  return features;
}

}  // namespace

Terms provider_terms(const std::string& provider) {
  const std::string name = find_preset("providers", provider) ? provider : "default";
  const Field file = parse_layered_toml("providers", find_preset("providers", name).value(), name).fields;
  return {.skypilot = file["skypilot"].text(""),
          .billing_unit = file["billing_unit"].seconds(),
          .minimum = file["minimum"].seconds(),
          .startup = file["startup"].seconds(),
          .storage_usd_per_gb_month = file["storage_usd_per_gb_month"].number(0, 1e6),
          .spot_lifetime = file["spot"]["lifetime"].seconds(),
          .spot_wait = file["spot"]["wait"].seconds(),
          .spot_notice = file["spot"]["notice"].seconds(),
          .task = task_features(file["task"])};
}

Usage expect_usage(const Rental& rental, const Terms& terms, goodput::Hazards hazards) {
  if (rental.market == offers::Market::Spot) {
    hazards.preemption_rate = rental.nodes / terms.spot_lifetime.value();
    hazards.capacity_wait = terms.spot_wait;
    hazards.notice = terms.spot_notice;
    // A preempted job comes back on new nodes.
    hazards.restart_time = std::max(hazards.restart_time, terms.startup);
  }
  const goodput::Progress progress = goodput::expect_progress(rental.work, hazards);
  const Seconds held = terms.startup + progress.held;
  Seconds billed = std::max(held, terms.minimum);
  if (terms.billing_unit > Seconds(0)) {
    // Each preemption ends a bill at a random point of its unit.
    billed = (std::ceil(billed / terms.billing_unit) + progress.preemptions / 2) * terms.billing_unit;
  }
  const int runs = rental.experiments;
  const Seconds duration = runs * (terms.startup + progress.duration);
  const double stored_gb = kCheckpointsKept * rental.checkpoint_size.value() / 1e9;
  return {.progress = progress,
          .checkpoint_time = hazards.checkpoint_time,
          .duration = duration,
          .training = runs * rental.work,
          .startup = runs * terms.startup,
          .lost = runs * (progress.held - rental.work),
          .rounding = runs * (billed - held),
          .waiting = runs * (progress.duration - progress.held),
          .storage_usd = stored_gb * (duration / offers::kBilledMonth) * terms.storage_usd_per_gb_month};
}

}  // namespace caravan::rent
