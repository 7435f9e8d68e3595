#include "cost/rent/ranking.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "base/machine.h"
#include "base/names.h"
#include "base/progress.h"
#include "base/setting.h"
#include "cost/rent/node_search.h"

namespace caravan::rent {
namespace {

/// The offers of one machine.
struct MachineOffers {
  NodeSearch node_search;
  std::vector<const offers::Offer*> offers;
  std::vector<Option> options;

  void price() {
    options.clear();
    for (const offers::Offer* offer : offers) {
      if (auto option = node_search.cheapest(*offer)) options.push_back(std::move(*option));
    }
  }
};

/// Ties fall to the order of the catalogs.
bool cheaper(const Option& a, const Option& b) {
  return std::tie(a.cost_usd, a.usage.duration, a.offer) < std::tie(b.cost_usd, b.usage.duration, b.offer);
}

void size_all(std::vector<MachineOffers>& groups) {
  ProgressNote progress("pricing kinds of machine", std::ssize(groups));
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < groups.size(); i = next++) {
      groups[i].price();
      progress.advance();
    }
  };
  std::vector<std::future<void>> others;
  for (std::size_t i = 1; i < std::min<std::size_t>(share_of_cores(1), groups.size()); ++i)
    others.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& other : others) other.get();
}

void refine_cheapest(std::vector<MachineOffers>& groups) {
  MachineOffers* leader = nullptr;
  const Option* cheapest = nullptr;
  for (MachineOffers& group : groups) {
    for (const Option& option : group.options) {
      if (cheapest == nullptr || cheaper(option, *cheapest)) leader = &group, cheapest = &option;
    }
  }
  if (leader == nullptr) return;
  leader->node_search.refine(*cheapest);
  leader->price();
}

class Frontier {
 public:
  bool admits(double cost_usd, Seconds duration) const {
    return std::ranges::none_of(
        points_, [&](const Option& point) { return point.cost_usd <= cost_usd && point.usage.duration <= duration; });
  }

  void offer(const Option& option) {
    if (!admits(option.cost_usd, option.usage.duration)) return;
    std::erase_if(points_, [&](const Option& point) {
      return option.cost_usd <= point.cost_usd && option.usage.duration <= point.usage.duration;
    });
    points_.insert(std::ranges::upper_bound(points_, option, cheaper), option);
  }

  std::vector<Option> take() { return std::move(points_); }

 private:
  std::vector<Option> points_;
};

/// Cheap offers go first, since their points spare the most searches.
std::vector<Option> find_frontier(const std::vector<Option>& options,
                                  const std::function<NodeSearch&(const offers::Offer&)>& node_search) {
  Frontier frontier;
  for (const Option& option : options) frontier.offer(option);
  // Of offers that differ only in price, a dearer one matters only if it may have more nodes.
  std::map<std::tuple<const offers::Machine*, std::string_view, offers::Market, std::optional<Seconds>>, int> covered;
  const auto matters = [&](double cost_usd, Seconds duration) { return frontier.admits(cost_usd, duration); };
  for (const Option& option : options) {
    const offers::Offer& offer = *option.offer;
    const int most = node_search(offer).most_nodes(offer);
    int& known = covered[{offer.machine.get(), offer.provider, offer.market, offer.commitment}];
    if (most <= known) continue;
    known = most;
    for (const Option& larger : node_search(offer).faster(option, matters)) frontier.offer(larger);
  }
  return frontier.take();
}

}  // namespace

Quota Quota::parse(std::string_view text, std::string_view what) {
  const std::size_t equals = text.rfind('=');
  Quota quota{.gpus = static_cast<int>(parse_count(text.substr(equals + 1), what, 0, cluster::kMaxGpus))};
  if (equals == std::string_view::npos) return quota;
  for (const std::string_view word : split(text.substr(0, equals), '/')) quota.words.emplace_back(word);
  return quota;
}

std::string Quota::text() const { return fmt::format("{}{}{}", join(words, "/"), words.empty() ? "" : "=", gpus); }

bool Quota::binds(const offers::Offer& offer) const {
  return std::ranges::all_of(words, [&](const std::string& word) {
    const std::array<std::string_view, 6> facts{offer.provider,    offer.region,        offer.instance,
                                                offer.accelerator, offer.machine->chip, name_of(offer.market)};
    return std::ranges::any_of(
        facts, [&](std::string_view fact) { return fact.size() == word.size() && to_lower(fact) == to_lower(word); });
  });
}

RentRanking rank_offers(const std::vector<offers::Offer>& offers, const Workload& workload,
                        const Conditions& conditions) {
  std::map<std::string, ChipCandidates> candidates;
  std::vector<MachineOffers> groups;
  std::map<const offers::Machine*, std::size_t> group_of;
  for (const offers::Offer& offer : offers) {
    const auto [place, is_new] = group_of.try_emplace(offer.machine.get(), groups.size());
    if (is_new) {
      const auto [of_chip, is_new_chip] = candidates.try_emplace(offer.machine->chip);
      if (is_new_chip) of_chip->second = candidates_on(workload, *offer.machine);
      groups.push_back({NodeSearch(workload, of_chip->second, conditions, *offer.machine)});
    }
    groups[place->second].offers.push_back(&offer);
  }
  size_all(groups);
  refine_cheapest(groups);

  RentRanking ranking;
  for (MachineOffers& group : groups) {
    for (Option& option : std::exchange(group.options, {})) ranking.options.push_back(std::move(option));
    for (const auto& [obstacle, rejection] : group.node_search.rejections()) ranking.rejections.push_back(rejection);
  }
  std::ranges::sort(ranking.options, cheaper);
  std::ranges::stable_sort(ranking.rejections, {},
                           [](const Rejection& each) { return std::pair(each.obstacle, -each.offers); });
  ranking.frontier = find_frontier(ranking.options, [&](const offers::Offer& offer) -> NodeSearch& {
    return groups[group_of.at(offer.machine.get())].node_search;
  });
  return ranking;
}

}  // namespace caravan::rent
