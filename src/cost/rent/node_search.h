#pragma once

#include <functional>
#include <tuple>

#include "cost/rent/ranking.h"

namespace caravan::rent {

/// The frameworks that can run a workload on one kind of chip.
struct ChipCandidates {
  Candidates able;
  /// Why, if none can.
  Obstacle obstacle = Obstacle::Precision;
  std::string refusal;
};

ChipCandidates candidates_on(const Workload& workload, const offers::Machine& machine);

/// Chooses node counts for the offers of one machine. All that it is given must outlive it.
class NodeSearch {
 public:
  NodeSearch(const Workload& workload, const ChipCandidates& candidates, const Conditions& conditions,
             const offers::Machine& machine);

  /// The cheapest that meets the conditions. If there is none, the offer joins `rejections()`.
  std::optional<Option> cheapest(const offers::Offer& offer);
  const std::map<Obstacle, Rejection>& rejections() const { return rejections_; }

  /// Searches every layout of an option's size, and forgets what followed from its plan.
  void refine(const Option& option);

  /// The same offer on more nodes, while that pays. `matters` is asked about the least cost and duration that a size
  /// could have, before it is planned.
  std::vector<Option> faster(const Option& start, const std::function<bool(double, Seconds)>& matters);

  int most_nodes(const offers::Offer& offer) const;

 private:
  /// Of a plan like `sized` on that many nodes.
  Usage usage(const offers::Offer& offer, const SizedPlan& sized, int nodes, Seconds work) const;
  Option price(const offers::Offer& offer, const std::shared_ptr<const SizedPlan>& sized);
  /// Of those whose steps take at most `most_work` in all.
  std::vector<Option> cheap_sizes(const offers::Offer& offer, int most, Seconds most_work);
  /// On that many nodes, with perfect scaling.
  Seconds least_duration(const Option& start, int nodes);
  /// Adds sizes until one is in time. Returns the least duration that it met.
  Seconds meet_deadline(std::vector<Option>& priced, int most);
  bool in_time(Seconds duration) const;
  const std::string& broken_rule(int most);
  std::nullopt_t too_slow(const offers::Offer& offer, Seconds quickest);
  std::nullopt_t reject(const offers::Offer& offer, Obstacle obstacle, std::string detail);

  const Workload& workload_;
  const ChipCandidates& candidates_;
  const Conditions& conditions_;
  const offers::Machine& machine_;
  int most_nodes_;
  PlansBySize plans_;
  std::map<int, std::string> broken_rules_;
  std::map<std::tuple<const Terms*, offers::Market, int>, Usage> usages_;
  std::map<std::tuple<const Terms*, offers::Market, int, int>, Seconds> floors_;
  std::map<Obstacle, Rejection> rejections_;
};

}  // namespace caravan::rent
