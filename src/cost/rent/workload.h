#pragma once

#include <cmath>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cost/offers/offer.h"
#include "estimate/plan.h"
#include "estimate/problem.h"

namespace caravan::rent {

/// A training job that has no hardware yet.
struct Workload {
  model::Model model;
  /// Runs forward on every token, on the same GPUs.
  std::optional<model::Model> teacher;
  int seq = 0;
  int global_batch = 0;
  /// Its precision is chosen for each chip.
  framework::Software software;
  std::optional<cluster::Precision> precision;
  layout::LayoutChoices fixed;
  /// The share of each GPU's memory that plans leave free.
  double headroom = 0;

  /// Of one experiment.
  std::int64_t tokens = 0;
  bool tokens_estimated = false;
  int experiments = 1;

  std::int64_t steps() const;
};

/// Its GPUs lack the memory that is kept free or holds the teacher. Refuses a chip without the precision.
estimate::Problem problem_on(const Workload& workload, const offers::Machine& machine, int nodes);

/// The best plan on some nodes of one machine.
struct SizedPlan {
  int nodes = 0;
  layout::Job job;
  cluster::Precision precision = cluster::Precision::Bf16;
  estimate::Plan plan;
  /// Of all steps of one experiment, with the teacher's passes.
  Seconds work;

  Seconds node_time() const { return work * nodes; }
};

/// The plans of one machine by node count, each searched for when it is first wanted.
class PlansBySize {
 public:
  struct Size {
    int nodes;
    /// A power of two, or a count over which the batch divides. The others need a pipeline of odd depth.
    bool round;
  };

  /// Both must outlive it.
  PlansBySize(const Workload& workload, const offers::Machine& machine, int most_nodes);

  /// In increasing order.
  const std::vector<Size>& sizes() const { return sizes_; }
  /// Null if nothing fits that takes at most `node_time`.
  std::shared_ptr<const SizedPlan> at(int nodes, Seconds node_time = Seconds(INFINITY));
  /// The rule that leaves no layout on any size up to `most_nodes`; empty if some size has one.
  std::string broken_rule(int most_nodes) const;

 private:
  std::shared_ptr<const SizedPlan> plan(int nodes, Seconds node_time) const;

  struct Searched {
    Seconds up_to;
    std::shared_ptr<const SizedPlan> sized;
  };

  const Workload& workload_;
  const offers::Machine& machine_;
  Bytes weights_;
  std::vector<Size> sizes_;
  std::map<int, Searched> searched_;
};

}  // namespace caravan::rent
