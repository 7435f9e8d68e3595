#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "cluster/cluster.h"
#include "framework/software.h"
#include "layout/layout.h"
#include "model/model.h"

namespace caravan::estimate {

struct Lessons;
struct Problem;

/// Something that a launch cannot express. Both are literals.
struct Refusal {
  /// "a pipeline, which needs a model written as one"
  std::string_view what;
  /// The flags to plan again with.
  std::string_view remedy;
};
/// The first such thing in a legal layout. A search asks this of every layout.
using LaunchRule = std::optional<Refusal> (*)(const Problem& problem, const layout::Layout& layout);

/// What a plan must keep to, beyond its framework's rules.
struct Limits {
  /// The share of each GPU's memory to keep free.
  double headroom = 0;
  /// Null if the plan need not be launched.
  LaunchRule launch = nullptr;
  /// Only layouts of a kind that published runs have used.
  bool measured_only = false;
};

/// Everything that a prediction depends on but the layout.
struct Problem {
  model::Model model;
  cluster::Cluster cluster;
  layout::Job job;
  framework::Software software;
  Limits limits;
  /// Null without runs of the user's.
  std::shared_ptr<const Lessons> lessons;

  Bytes kept_free() const { return limits.headroom * cluster.accelerator.memory; }
  Bytes usable_memory() const { return cluster.accelerator.memory - kept_free(); }
};

}  // namespace caravan::estimate
