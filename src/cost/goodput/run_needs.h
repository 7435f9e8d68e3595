#pragma once

#include <optional>

#include "estimate/problem.h"

// What a run needs beside its GPUs: room and time for checkpoints, and power.
namespace caravan::goodput {

/// In 1,000 node-days: Llama 3's 419 failures in 54 days on 2,048 nodes (arXiv 2407.21783, section 3.3.4).
inline constexpr double kDefaultFailureRate = 3.8;
/// Meta reports 5 to 20 minutes (arXiv 2410.21680).
inline constexpr Seconds kDefaultRestartTime{600};
/// For each node, where the cluster does not say. BLOOM's 48 nodes wrote 2.3 TB in 40 s (stas00/ml-engineering).
inline constexpr Bandwidth kAssumedStoragePerNode{1e9};
/// For an accelerator without a rating.
inline constexpr double kAssumedWatts = 700;

/// What an accelerator costs to use.
struct Tariff {
  double usd_per_hour = 0;
  double watts = 0;
};

/// The trained weights with their optimizer state; under LoRA, the adapters alone. No layout changes it.
Bytes checkpoint_size(const estimate::Problem& problem);

/// For a blocking write at the cluster's `storage_bandwidth`, or else at `kAssumedStoragePerNode`.
Seconds checkpoint_time(Bytes size, const cluster::Cluster& cluster, int nodes);

/// The most that one accelerator draws, without its host and cooling; nothing unless it has a preset's name.
std::optional<double> rated_watts(const cluster::Accelerator& device);

inline double kilowatt_hours(double watts, Seconds time) { return watts * time.value() / 3.6e6; }

}  // namespace caravan::goodput
