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
#include "framework/settings.h"
#include "learn/experience.h"
#include "model/config.h"

namespace caravan::rent {

/// A training job that has no hardware yet.
struct Workload {
  model::Config config;
  model::Model model;
  /// Runs forward on every token, on the same GPUs.
  std::optional<model::Model> teacher;
  int seq = 0;
  int global_batch = 0;
  /// As it was asked for. What it leaves out is chosen for each machine.
  framework::SoftwareRequest software;
  /// The one that was named, or else those that can run the job, the most widely measured first.
  std::vector<std::string> frameworks;
  /// It goes on from the model's weights.
  bool is_fine_tune = false;
  layout::LayoutChoices fixed;
  /// The share of each GPU's memory that plans leave free, if not each framework's default.
  std::optional<double> headroom;
  /// Null without --measured.
  std::shared_ptr<const learn::Experience> experience;

  /// Of one experiment.
  std::int64_t tokens = 0;
  bool tokens_estimated = false;
  /// That its data makes. Conversations that are packed whole leave gaps.
  std::optional<double> sequences;
  int experiments = 1;

  framework::Method method() const { return software.settings->method; }
  std::int64_t steps() const;
};

/// A workload under one framework on one kind of chip.
struct Candidate {
  /// Limited to what the framework can launch. Its cluster is any that has the chip.
  estimate::Problem problem;
  Bytes checkpoint_size;
};

/// Refuses, as bad input, what the framework cannot launch on the cluster's chip under any layout.
Candidate make_candidate(const Workload& workload, const std::string& framework, const cluster::Cluster& cluster);

/// Its GPUs lack the memory that holds the teacher.
estimate::Problem problem_on(const Workload& workload, const Candidate& candidate, const offers::Machine& machine,
                             int nodes);

/// The plan to recommend on some nodes of one machine.
struct SizedPlan {
  int nodes = 0;
  layout::Job job;
  std::shared_ptr<const Candidate> candidate;
  /// Settled for the plan.
  framework::Software software;
  estimate::Plan plan;
  /// Of all steps of one experiment, with the teacher's passes.
  Seconds work;

  Seconds node_time() const { return work * nodes; }
};

using Candidates = std::vector<std::shared_ptr<const Candidate>>;

/// The plans of one machine by node count, each searched for when it is first wanted.
class PlansBySize {
 public:
  struct Size {
    int nodes;
    /// A power of two, or a count over which the batch divides. The others need a pipeline of odd depth.
    bool round;
  };

  /// All three must outlive it.
  PlansBySize(const Workload& workload, const Candidates& candidates, const offers::Machine& machine, int most_nodes);

  /// In increasing order.
  const std::vector<Size>& sizes() const { return sizes_; }
  /// The nodes would hold full training's state twice over.
  bool has_ample_memory(int nodes) const;
  bool needs_many_nodes() const { return !has_ample_memory(4); }
  /// Null if nothing fits that takes at most `node_time`.
  std::shared_ptr<const SizedPlan> at(int nodes, Seconds node_time = Seconds(INFINITY));
  /// `at` only surveys the layouts of a large job. This searches all of them, for a size that has a plan.
  void refine(int nodes);
  /// The rule that leaves no layout on any size up to `most_nodes`; empty if a framework has one on some size.
  std::string broken_rule(int most_nodes) const;

 private:
  enum class Layouts { Survey, All };
  std::shared_ptr<const SizedPlan> plan(int nodes, Seconds node_time, Layouts layouts) const;

  struct Searched {
    Seconds up_to;
    std::shared_ptr<const SizedPlan> sized;
  };

  const Workload& workload_;
  const Candidates& candidates_;
  const offers::Machine& machine_;
  Bytes weights_;
  Seconds least_node_time_;
  std::vector<Size> sizes_;
  std::map<int, Searched> searched_;
};

}  // namespace caravan::rent
