#include "accept/peers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace caravan::accept {
namespace {

using cluster::Survey;

/// Judges a speed against those of its kind. It fails only if it also stands clear of their scatter.
class Peers {
 public:
  Peers(const std::vector<double>& speeds, const Tolerance& tolerance)
      : tolerance_(tolerance), median_(typical(speeds)) {
    // The median absolute deviation, times 1.48, estimates a standard deviation. Its lower median leaves out the slow.
    std::vector<double> negated;
    negated.reserve(speeds.size());
    for (const double speed : speeds) negated.push_back(-std::abs(speed - median_));
    noise_ = -3 * 1.48 * typical(negated);
  }

  double median() const { return median_; }
  double share(double speed) const { return median_ > 0 ? speed / median_ : 1; }
  Status judge(double speed) const {
    const Status status = tolerance_.judge(share(speed));
    if (median_ - speed > noise_) return status;
    return status == Status::Fail ? Status::Warn : Status::Pass;
  }

 private:
  Tolerance tolerance_;
  double median_;
  double noise_;
};

struct Part {
  std::string name;
  double speed = 0;
  /// The worst that it may be judged.
  Status limit = Status::Fail;
};

/// Completes `check`, lowers `share` to that of the slowest part at fault, and returns the places of all at fault.
std::set<std::size_t> compare(const std::vector<Part>& parts, std::string_view noun, const Tolerance& tolerance,
                              Check& check, double& share) {
  std::vector<double> speeds;
  speeds.reserve(parts.size());
  for (const Part& part : parts) speeds.push_back(part.speed);
  const Peers peers(speeds, tolerance);
  const auto status_of = [&](const Part& part) { return std::min(peers.judge(part.speed), part.limit); };
  check.measured = std::ranges::min(speeds);
  check.expected = peers.median();
  check.status = Status::Pass;
  for (const Part& part : parts) check.status = std::max(check.status, status_of(part));

  std::set<std::size_t> slow;
  std::vector<std::string> named;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Status status = status_of(parts[i]);
    if (status == Status::Pass) continue;
    slow.insert(i);
    if (status != check.status) continue;
    share = std::min(share, peers.share(parts[i].speed));
    named.push_back(fmt::format("{} is at {:.0f}% of its peers", parts[i].name, 100 * peers.share(parts[i].speed)));
  }
  check.detail = !named.empty() ? first_few(named)
                                : fmt::format("the slowest of {} is at {:.0f}% of its peers",
                                              counted(std::ssize(parts), noun), 100 * peers.share(*check.measured));
  return slow;
}

using Speeds = std::map<std::pair<std::size_t, std::size_t>, double>;

/// A pair that was measured one way stands for both.
Speeds both_ways(const Survey& survey) {
  Speeds speeds;
  for (const Survey::Pair& pair : survey.pairs) {
    double& speed = speeds[{pair.from, pair.to}];
    speed = std::max(speed, pair.bandwidth.value());
  }
  for (const Survey::Pair& pair : survey.pairs) speeds.emplace(std::pair(pair.to, pair.from), pair.bandwidth.value());
  return speeds;
}

/// A node's link is as fast as its best pair: noise and a slow partner can only hold a pair back.
std::vector<Part> nodes_of(const Survey& survey, const Speeds& speeds) {
  std::vector<double> sent(survey.hosts.size());
  std::vector<double> received(survey.hosts.size());
  for (const auto& [ends, speed] : speeds) {
    sent.at(ends.first) = std::max(sent.at(ends.first), speed);
    received.at(ends.second) = std::max(received.at(ends.second), speed);
  }
  std::vector<Part> nodes;
  for (std::size_t i = 0; i < survey.hosts.size(); ++i)
    nodes.push_back({fmt::format("the link of {}", survey.hosts[i]), std::min(sent[i], received[i])});
  return nodes;
}

}  // namespace

double typical(std::vector<double> speeds) {
  const auto middle = speeds.begin() + std::ssize(speeds) / 2;
  std::ranges::nth_element(speeds, middle);
  return *middle;
}

std::string first_few(std::vector<std::string> items) {
  constexpr std::size_t kMost = 8;
  if (items.size() > kMost + 1) {
    items[kMost] = fmt::format("and {} more", items.size() - kMost);
    items.resize(kMost + 1);
  }
  return join(items, "; ");
}

void find_slow_ranks(const Survey& survey, const Tolerance& tolerance, Acceptance& acceptance) {
  if (survey.members.empty()) return;
  const auto add = [&](Check check, auto Survey::Member::*rate, double& share) {
    std::vector<Part> ranks;
    for (const Survey::Member& member : survey.members) {
      const std::string& host = survey.hosts.at(static_cast<std::size_t>(member.node));
      ranks.push_back({fmt::format("rank {} on {}", ranks.size(), host), (member.*rate).value()});
    }
    if (ranks.size() > 1) {
      compare(ranks, "rank", tolerance, check, share);
    } else {
      check.measured = ranks.front().speed;
      check.detail = "one rank has no peers";
    }
    acceptance.checks.push_back(std::move(check));
  };
  add({.name = "gemm_speed", .unit = Unit::FlopsRate}, &Survey::Member::gemm, acceptance.degradation.gemm);
  add({.name = "memory_speed", .unit = Unit::ByteRate}, &Survey::Member::memory, acceptance.degradation.memory);
}

void find_slow_links(const Survey& survey, const Tolerance& tolerance, Acceptance& acceptance) {
  if (survey.hosts.empty()) return;
  Check node{.layer = Layer::Network, .name = "slow_node", .unit = Unit::ByteRate};
  Check link{.layer = Layer::Network, .name = "slow_link", .unit = Unit::ByteRate};
  const Speeds speeds = both_ways(survey);
  std::vector<Part> links;
  if (speeds.empty()) {
    node.detail = survey.hosts.size() == 1 ? "there is one node" : "no pair of nodes was measured";
  } else if (survey.hosts.size() == 2) {
    node.measured = nodes_of(survey, speeds).front().speed;
    node.detail = "two nodes share one path, so if it is slow it cannot be told which is at fault; that takes three";
  } else {
    const auto slow = compare(nodes_of(survey, speeds), "node", tolerance, node, acceptance.degradation.network);
    for (const auto& [ends, speed] : speeds) {
      const auto [from, to] = ends;
      if (from > to || slow.contains(from) || slow.contains(to)) continue;
      // One bad reading of a pair is not enough to refuse a cluster.
      const auto [least, most] = std::minmax({speed, speeds.at({to, from})});
      const bool one_way = least < tolerance.fail * most;
      links.push_back({fmt::format("the path between {} and {}{}", survey.hosts[from], survey.hosts[to],
                                   one_way ? ", one way," : ""),
                       one_way ? least : most, one_way ? Status::Warn : Status::Fail});
    }
  }
  if (links.size() >= 3) {
    compare(links, "pair", tolerance, link, acceptance.degradation.network);
  } else {
    link.detail = "it takes three pairs of sound nodes";
  }
  acceptance.checks.push_back(std::move(node));
  acceptance.checks.push_back(std::move(link));
}

}  // namespace caravan::accept
