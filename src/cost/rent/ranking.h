#pragma once

#include "cost/rent/deadline.h"
#include "cost/rent/terms.h"
#include "cost/rent/workload.h"

// Ranks offers by the cost of finishing. docs/cost.md describes the method.
namespace caravan::rent {

/// No job is given more.
inline constexpr int kMostRentedGpus = 16'384;

/// "64", "H100=16" or "aws/us-east-1/spot=8"
struct Quota {
  static constexpr std::string_view kTypeName = "Quota";
  static Quota parse(std::string_view text, std::string_view what);
  std::string text() const;

  /// It binds offers of which each of these is the provider, region, instance, accelerator, chip or market.
  std::vector<std::string> words;
  int gpus = 0;

  bool binds(const offers::Offer& offer) const;
};

struct Conditions {
  std::optional<Deadline> deadline;
  std::optional<double> budget_usd;
  std::vector<Quota> quotas;
  /// Of each provider that has an offer.
  std::map<std::string, Terms> terms;
  /// In 1,000 node-days.
  double failure_rate = 0;
  Seconds restart_time;
  /// Left out, it follows from the checkpoint's size.
  std::optional<Seconds> checkpoint_time;
};

/// An offer at one node count.
struct Option {
  const offers::Offer* offer = nullptr;
  std::shared_ptr<const SizedPlan> sized;
  Usage usage;
  /// Of a reservation that outlasts the run.
  Seconds unused;
  double cost_usd = 0;

  Seconds billed() const { return usage.billed() + unused; }
  /// What all nodes cost for that long.
  double usd_for(Seconds time) const { return sized->nodes * offer->price_per_hour * time.value() / 3600; }
};

enum class Obstacle { Precision, Framework, Layout, Memory, Quota, Interruptions, Deadline, Budget };
constexpr auto names(Obstacle /*tag*/) {
  return std::to_array<std::string_view>(
      {"precision", "framework", "layout", "memory", "quota", "interruptions", "deadline", "budget"});
}

/// The offers of one machine that one obstacle rules out.
struct Rejection {
  Obstacle obstacle = Obstacle::Memory;
  /// The one with the lowest price, of which `detail` speaks.
  const offers::Offer* example = nullptr;
  std::string detail;
  int offers = 1;
};

struct RentRanking {
  /// Each feasible offer at its cheapest node count, cheapest first.
  std::vector<Option> options;
  /// From the cheapest to the fastest, over node counts too. Nothing that was priced beats one of them at both.
  std::vector<Option> frontier;
  std::vector<Rejection> rejections;
};

/// The answer points into `offers`.
RentRanking rank_offers(const std::vector<offers::Offer>& offers, const Workload& workload,
                        const Conditions& conditions);

}  // namespace caravan::rent
