#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/cholesky.h"
#include "estimate/plan.h"
#include "estimate/problem.h"

// What the user's own runs have taught, in the form that the estimator uses. learn/ works it out.
namespace caravan::estimate {

/// A group of constants that a setup moves together. Each factor multiplies a time or a size.
enum class Factor {
  Kernels,
  Attention,
  Experts,
  Elementwise,
  Host,
  NodeLinks,
  Network,
  AllToAll,
  Overlap,
  State,
  Activations,
  Logits,
  Slack
};
constexpr auto names(Factor /*tag*/) {
  return std::to_array<std::string_view>({"kernels", "attention", "experts", "elementwise", "host", "node_links",
                                          "network", "all_to_all", "overlap", "state", "activations", "logits",
                                          "slack"});
}
inline constexpr std::size_t kFactors = names(Factor{}).size();
constexpr bool is_of_memory(Factor factor) { return factor >= Factor::State; }

/// A number for each.
struct ByFactor : std::array<double, kFactors> {
  using array::operator[];
  double& operator[](Factor factor) { return (*this)[static_cast<std::size_t>(factor)]; }
  double operator[](Factor factor) const { return (*this)[static_cast<std::size_t>(factor)]; }
};

/// Multiplies the constants of each factor of time by the exponential of its number.
void apply_factors(const ByFactor& factors, cluster::Cluster& cluster);
void apply_factors(const ByFactor& factors, framework::Framework& framework);

/// A job and its layout. Runs that are near each other err alike, in ways that no factor explains.
struct Position {
  Position() = default;
  Position(const Problem& problem, const layout::Layout& layout);

  /// From 1 for the same to 0. That of memory leaves the schedule out, which a search chooses last.
  double nearness(const Position& other, bool of_memory) const;

 private:
  std::array<double, 25> coordinates_{};
};

/// What a layout may have that no published run has.
enum class Novelty { Zero, Schedule, Offload, HybridShards, WholeExperts, ShortContext, Degree, Shards };
constexpr auto names(Novelty /*tag*/) {
  return std::to_array<std::string_view>(
      {"zero", "schedule", "offload", "hybrid_shards", "whole_experts", "short_context", "degree", "shards"});
}
using Novelties = std::bitset<names(Novelty{}).size()>;

/// One of the user's runs, as it bears on a problem.
struct Anchor {
  Position position{};
  /// Of its step, as `shares_of` gives them.
  ByFactor shares{};
  /// How far each factor of its setup goes with that of the problem's.
  ByFactor kinship{};
  /// The same for what no factor explains.
  double likeness = 0;
  /// Of that, in its step time and its memory. Predictions near it take them on.
  double time_weight = 0;
  double memory_weight = 0;
};

/// One of the user's runs, for an answer to show.
struct Reckoning {
  /// "runs.csv, line 3"
  std::string where;
  std::string layout;
  std::optional<Seconds> measured;
  bool ran_out_of_memory = false;
  /// Predicted without the user's runs, and with them.
  Seconds before;
  Seconds after;
  bool fitted_before = true;
  bool fits_after = true;
  /// It has a chip or a framework in common with the problem.
  bool is_related = true;
  /// It is of the problem's own job and setup, and would leave this much of a GPU free.
  bool is_of_job = false;
  Bytes headroom;
  /// Its time is too far from those of like runs to count in full.
  bool is_outlier = false;
};

/// Standard deviations of logarithms.
struct Spreads {
  ByFactor factors{};
  /// Of what no factor explains: in a step time, and in memory.
  double time = 0;
  double memory = 0;
};

struct Lessons {
  /// Logarithms. The problem's cluster and framework have those of time already.
  ByFactor factors{};
  /// Those with a step time come first.
  std::vector<Anchor> anchors;
  /// Of the errors of those.
  Cholesky covariance;
  /// Multiples of the usual spreads, where the runs were too far off for those.
  Spreads widening;
  /// Logarithms: no layout's correction goes beyond what a run has shown.
  double least_time = 0;
  double most_time = 0;
  double least_memory = 0;
  double most_memory = 0;
  /// Of this job's runs that ran out of memory. They do not fit, whatever the factors say.
  std::vector<Position> too_large;
  /// What the user's runs of this framework have tried.
  Novelties tried;
  int most_gpus = 0;
  /// One of them ran on this chip.
  bool backs_hardware = false;
  /// One of them gives the memory of this model under this framework.
  bool knows_memory = false;
  /// A saved plan keeps no runs: its only anchor is its own layout, whose `likely_error` was this. Otherwise 0.
  double saved_error = 0;

  std::vector<Reckoning> runs;
  /// What was passed over or assumed in the table.
  std::vector<std::string> notes;
};

/// What the user's runs near this layout add to the factors, as multiples of its step time and of its memory.
double time_correction(const Problem& problem, const layout::Layout& layout);
double memory_correction(const Problem& problem, const layout::Layout& layout);
bool has_run_out_of_memory(const Problem& problem, const layout::Layout& layout);
double least_time_correction(const Problem& problem);

}  // namespace caravan::estimate
