#include "cost/rent/node_search.h"

#include <algorithm>
#include <utility>

#include "base/names.h"
#include "cost/goodput/run_needs.h"

namespace caravan::rent {
namespace {

/// A run that interruptions stretch by more than this is taken never to end.
constexpr double kLeastGoodput = 0.001;

bool ends(const Option& option) { return option.usage.progress.goodput >= kLeastGoodput; }

/// More memory would make such a plan little faster.
bool has_spare_memory(const estimate::Plan& plan) {
  return plan.layout.offload == layout::Offload::None && plan.layout.recompute != layout::Recompute::Full;
}

Option bill(const offers::Offer& offer, const std::shared_ptr<const SizedPlan>& sized, const Usage& usage) {
  Option option{&offer, sized, usage, std::max(offer.commitment.value_or(Seconds(0)) - usage.billed(), Seconds(0))};
  option.cost_usd = option.usd_for(option.billed()) + usage.storage_usd;
  return option;
}

}  // namespace

ChipCandidates candidates_on(const Workload& workload, const offers::Machine& machine) {
  ChipCandidates candidates;
  const std::optional<cluster::Precision> wanted = workload.software.settings[&framework::Software::precision];
  for (const std::string& name : workload.frameworks) {
    const framework::Framework profile = framework::load_framework(name);
    bool has_precision = false;
    try {
      framework::choose_precision(profile, machine.cluster.accelerator, wanted);
      has_precision = true;
      candidates.able.push_back(std::make_shared<const Candidate>(make_candidate(workload, name, machine.cluster)));
    } catch (const InputError& refusal) {
      if (!candidates.refusal.empty()) continue;
      candidates.obstacle = has_precision ? Obstacle::Framework : Obstacle::Precision;
      const auto lacking = wanted ? std::vector{*wanted} : profile.rules.precisions;
      candidates.refusal =
          has_precision ? refusal.what() : fmt::format("{} has no {}", machine.chip, join_names(lacking, " or "));
    }
  }
  return candidates;
}

NodeSearch::NodeSearch(const Workload& workload, const ChipCandidates& candidates, const Conditions& conditions,
                       const offers::Machine& machine)
    : workload_(workload),
      candidates_(candidates),
      conditions_(conditions),
      machine_(machine),
      most_nodes_(std::clamp(kMostRentedGpus / machine.cluster.gpus_per_node, 1, machine.most_nodes)),
      plans_(workload, candidates.able, machine, most_nodes_) {}

int NodeSearch::most_nodes(const offers::Offer& offer) const {
  int most = std::min(most_nodes_, offer.nodes_available.value_or(most_nodes_));
  for (const Quota& quota : conditions_.quotas) {
    if (quota.binds(offer)) most = std::min(most, quota.gpus / machine_.cluster.gpus_per_node);
  }
  return most;
}

bool NodeSearch::in_time(Seconds duration) const {
  return !conditions_.deadline || duration <= conditions_.deadline->left;
}

Usage NodeSearch::usage(const offers::Offer& offer, const SizedPlan& sized, int nodes, Seconds work) const {
  const Bytes checkpoint_size = sized.candidate->checkpoint_size;
  const goodput::Hazards hazards{.failure_rate = goodput::failure_rate(conditions_.failure_rate, nodes),
                                 .restart_time = conditions_.restart_time,
                                 .checkpoint_time = conditions_.checkpoint_time.value_or(
                                     goodput::checkpoint_time(checkpoint_size, machine_.cluster, nodes)),
                                 .step = work / static_cast<double>(workload_.steps())};
  return expect_usage({nodes, offer.market, work, workload_.experiments, checkpoint_size},
                      conditions_.terms.at(offer.provider), hazards);
}

Option NodeSearch::price(const offers::Offer& offer, const std::shared_ptr<const SizedPlan>& sized) {
  const auto [place, is_new] = usages_.try_emplace({&conditions_.terms.at(offer.provider), offer.market, sized->nodes});
  if (is_new) place->second = usage(offer, *sized, sized->nodes, sized->work);
  return bill(offer, sized, place->second);
}

// More nodes save node-hours only by relieving memory, so the search ends soon after they stop doing so.
std::vector<Option> NodeSearch::cheap_sizes(const offers::Offer& offer, int most, Seconds most_work) {
  std::vector<Option> priced;
  std::shared_ptr<const SizedPlan> best;
  int before_best = 0;
  int previous = 0;
  int rises = 0;
  // Quicker checkpoints or less storage can make up for a few more node-hours.
  const auto rival = [&](int nodes) {
    return plans_.at(nodes, std::min(most_work * nodes, best ? 1.05 * best->node_time() : Seconds(INFINITY)));
  };
  for (const auto [nodes, round] : plans_.sizes()) {
    if (nodes > most || !round) continue;
    const int before = std::exchange(previous, nodes);
    const std::shared_ptr<const SizedPlan> sized = rival(nodes);
    if (!sized && !best) continue;
    if (sized) priced.push_back(price(offer, sized));
    if (sized && (!best || sized->node_time() < best->node_time())) {
      best = sized;
      before_best = before;
      rises = 0;
    } else if (++rises == 2 || has_spare_memory(best->plan)) {
      break;
    }
  }
  for (const auto [nodes, round] : plans_.sizes()) {
    // The sizes between the round ones matter just below the best, and just below a limit.
    const bool near = best ? (nodes > before_best && nodes < best->nodes) || (rises == 0 && nodes > previous)
                           : nodes > previous || nodes <= 8 || workload_.fixed.has(&layout::Layout::pp);
    if (nodes > most || round || !near) continue;
    if (const auto sized = rival(nodes)) priced.push_back(price(offer, sized));
  }
  return priced;
}

Seconds NodeSearch::least_duration(const Option& start, int nodes) {
  const offers::Offer& offer = *start.offer;
  const auto [place, is_new] =
      floors_.try_emplace({&conditions_.terms.at(offer.provider), offer.market, start.sized->nodes, nodes});
  // The margin is for a layout that suits this size better.
  if (is_new) place->second = usage(offer, *start.sized, nodes, 0.97 * start.sized->node_time() / nodes).duration;
  return place->second;
}

Seconds NodeSearch::meet_deadline(std::vector<Option>& priced, int most) {
  // After this many doublings that would have sufficed with perfect scaling, most of each node is wasted.
  constexpr int kMostMisses = 3;
  const Option cheapest = *std::ranges::min_element(priced, {}, &Option::cost_usd);
  const Seconds each_run = (conditions_.deadline->left - cheapest.usage.startup) / workload_.experiments;
  Seconds quickest = cheapest.usage.duration;
  const auto attempt = [&](int nodes, Seconds most_node_time) -> const Option* {
    const Seconds least = least_duration(cheapest, nodes);
    const auto sized = in_time(least) ? plans_.at(nodes, std::min(most_node_time, each_run * nodes)) : nullptr;
    const Option* option = sized ? &priced.emplace_back(price(*cheapest.offer, sized)) : nullptr;
    quickest = std::min(quickest, sized ? option->usage.duration : std::max(least, conditions_.deadline->left));
    return option;
  };

  int below = cheapest.sized->nodes;
  int above = most + 1;
  Seconds to_beat(INFINITY);
  int misses = 0;
  for (const auto [nodes, round] : plans_.sizes()) {
    if (nodes <= below || nodes > most || !round) continue;
    const Option* option = attempt(nodes, to_beat);
    if (option != nullptr && in_time(option->usage.duration)) {
      above = nodes;
      to_beat = option->sized->node_time();
      break;
    }
    if (in_time(least_duration(cheapest, nodes)) && ++misses == kMostMisses) return quickest;
    below = nodes;
  }
  for (const auto [nodes, round] : plans_.sizes()) {
    if (nodes > below && nodes < above) attempt(nodes, to_beat);
  }
  return quickest;
}

std::optional<Option> NodeSearch::cheapest(const offers::Offer& offer) {
  if (candidates_.able.empty()) return reject(offer, candidates_.obstacle, candidates_.refusal);
  const int most = most_nodes(offer);
  if (most < 1) return reject(offer, Obstacle::Quota, "the quota is less than one node");
  // Plans that are too slow would only tell by how much, and a large model's take long to find.
  const bool hurries = conditions_.deadline && plans_.needs_many_nodes();
  std::vector<Option> priced =
      cheap_sizes(offer, most, hurries ? conditions_.deadline->left / workload_.experiments : Seconds(INFINITY));
  if (priced.empty() && hurries) {
    if (plans_.has_ample_memory(most) && broken_rule(most).empty()) return too_slow(offer, conditions_.deadline->left);
    priced = cheap_sizes(offer, most, Seconds(INFINITY));
  }
  if (priced.empty()) {
    if (const std::string& rule = broken_rule(most); !rule.empty()) return reject(offer, Obstacle::Layout, rule);
    return reject(offer, most < most_nodes_ ? Obstacle::Quota : Obstacle::Memory,
                  fmt::format("nothing fits on {}{}", most > 1 ? "up to " : "", counted(most, "node")));
  }
  std::erase_if(priced, [](const Option& option) { return !ends(option); });
  if (priced.empty()) return reject(offer, Obstacle::Interruptions, "it is interrupted too often to finish");

  const auto least = [&] { return std::ranges::min_element(priced, {}, &Option::cost_usd); };
  if (!in_time(least()->usage.duration)) {
    const Seconds quickest = meet_deadline(priced, most);
    std::erase_if(priced, [&](const Option& option) { return !ends(option) || !in_time(option.usage.duration); });
    if (priced.empty()) return too_slow(offer, quickest);
  }
  if (conditions_.budget_usd && least()->cost_usd > *conditions_.budget_usd)
    return reject(offer, Obstacle::Budget, fmt::format("it costs ${:.2f} or more", least()->cost_usd));
  return *least();
}

void NodeSearch::refine(const Option& option) {
  plans_.refine(option.sized->nodes);
  usages_.clear();
  floors_.clear();
  rejections_.clear();
}

std::vector<Option> NodeSearch::faster(const Option& start, const std::function<bool(double, Seconds)>& matters) {
  const offers::Offer& offer = *start.offer;
  const double most_usd = conditions_.budget_usd.value_or(2 * start.cost_usd);
  const int most = most_nodes(offer);
  std::vector<Option> found;
  Option last = start;
  for (const auto [nodes, round] : plans_.sizes()) {
    if (nodes <= start.sized->nodes || nodes > most || !round) continue;
    const Option ideal = bill(offer, std::make_shared<const SizedPlan>(SizedPlan{.nodes = nodes}),
                              usage(offer, *last.sized, nodes, last.sized->node_time() / nodes));
    if (!(ideal.cost_usd <= most_usd)) break;
    if (!matters(ideal.cost_usd, ideal.usage.duration)) continue;
    const std::shared_ptr<const SizedPlan> sized = plans_.at(nodes, Seconds(3600 * most_usd / offer.price_per_hour));
    if (!sized) break;
    const Option next = price(offer, sized);
    if (!(next.cost_usd <= most_usd) || next.usage.duration >= last.usage.duration) break;
    last = found.emplace_back(next);
  }
  return found;
}

const std::string& NodeSearch::broken_rule(int most) {
  const auto [place, is_new] = broken_rules_.try_emplace(most);
  if (is_new) place->second = plans_.broken_rule(most);
  return place->second;
}

std::nullopt_t NodeSearch::too_slow(const offers::Offer& offer, Seconds quickest) {
  const int most = most_nodes(offer);
  return reject(
      offer, Obstacle::Deadline,
      fmt::format("it takes over {} on {}{}", to_string(quickest), most > 1 ? "up to " : "", counted(most, "node")));
}

std::nullopt_t NodeSearch::reject(const offers::Offer& offer, Obstacle obstacle, std::string detail) {
  Rejection& group = rejections_.try_emplace(obstacle, Rejection{.obstacle = obstacle, .offers = 0}).first->second;
  if (group.offers++ == 0 || offer.price_per_hour < group.example->price_per_hour) {
    group.example = &offer;
    group.detail = std::move(detail);
  }
  return std::nullopt;
}

}  // namespace caravan::rent
