#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cost/goodput/goodput.h"
#include "cost/offers/offer.h"

// What a provider charges for, and what a run comes to under those terms.
namespace caravan::rent {

/// The last sound one, and the one that is being written.
inline constexpr int kCheckpointsKept = 2;

enum class Storage { Bucket, Volume, Disk };
constexpr auto names(Storage /*tag*/) { return std::to_array<std::string_view>({"bucket", "volume", "disk"}); }

/// What a SkyPilot task can ask of a provider. presets/providers/default.toml explains each.
struct TaskFeatures {
  bool zones = false;
  std::vector<std::string> network_tier;
  Storage checkpoints = Storage::Bucket;
  std::string cuda_image;
  std::string network_note;
};

struct Terms {
  /// SkyPilot's name for the provider; empty if it has none.
  std::string skypilot;
  Seconds billing_unit;
  /// Of each launch.
  Seconds minimum;
  /// From the start of the bill until the first step.
  Seconds startup;
  double storage_usd_per_gb_month = 0;
  /// The mean time for which one spot node lasts.
  Seconds spot_lifetime;
  Seconds spot_wait;
  Seconds spot_notice;
  TaskFeatures task;
};

/// From presets/providers; the default for a provider that is not there.
Terms provider_terms(const std::string& provider);

/// What a run takes, whatever the price.
struct Usage {
  /// Of one experiment.
  goodput::Progress progress;
  Seconds checkpoint_time;

  // Of all experiments, one after another.
  Seconds duration;
  /// For each node: the steps, starting, what checkpoints and interruptions take, and the rounding up of the bill.
  Seconds training;
  Seconds startup;
  Seconds lost;
  Seconds rounding;
  /// For spot capacity, unbilled.
  Seconds waiting;
  double storage_usd = 0;

  Seconds billed() const { return training + startup + lost + rounding; }
};

struct Rental {
  int nodes = 1;
  offers::Market market = offers::Market::OnDemand;
  /// Of one experiment, undisturbed.
  Seconds work;
  int experiments = 1;
  Bytes checkpoint_size;
};

/// `hazards` are those of the hardware; the market's are added.
Usage expect_usage(const Rental& rental, const Terms& terms, goodput::Hazards hazards);

}  // namespace caravan::rent
