#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "base/math.h"
#include "base/text.h"
#include "calibrate/calibration.h"
#include "importers/curves.h"

namespace caravan::calibrate {
namespace {

using cluster::Basis;
using cluster::CollectiveCurve;
using cluster::Link;
using Curves = std::vector<const CollectiveCurve*>;

/// Training sends messages of at least this size. Smaller ones take other protocols, whose latency it never sees.
constexpr Bytes kLarge = kMiB;
/// Beyond this size, noise in the time of the transfer hides the latency.
constexpr Bytes kShowsLatency = 64 * kMiB;
/// The least that a cluster file takes for a share.
constexpr double kLeastShare = 1e-3;

bool shows_rate(const CollectiveCurve& curve) {
  return curve.points.back().size >= kLarge && importers::peak_of(curve).size >= kLarge;
}

/// The time that a curve's large messages take beyond their transfer: the line through its peak that has the least
/// squared relative error. It is no less than the fastest of its tiny messages. `time_of` gives each point's time.
template <typename TimeOf>
std::optional<Seconds> overhead_of(const CollectiveCurve& curve, TimeOf time_of) {
  if (curve.points.front().size > kShowsLatency) return {};
  const CollectiveCurve::Point& peak = importers::peak_of(curve);
  const Seconds at_peak = std::invoke(time_of, peak);
  double sum = 0;
  double weight = 0;
  std::optional<Seconds> tiny;
  for (const auto& point : curve.points) {
    const Seconds time = std::invoke(time_of, point);
    if (point.size <= Bytes(4096)) tiny = std::min(time, tiny.value_or(time));
    if (point.size < kLarge || point.size >= peak.size) continue;
    const double share = point.size / peak.size;
    const double slope = (1 - share) / point.time.value();
    sum += slope * ((time - share * at_peak) / point.time);
    weight += slope * slope;
  }
  return sum > 0 ? std::max(Seconds(sum / weight), tiny.value_or(Seconds())) : tiny;
}

double geometric_mean(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::log(value);
  return std::exp(sum / static_cast<double>(values.size()));
}

cluster::Provenance measured_in(const Curves& curves, std::string_view prefix = "") {
  std::set<std::string> sources;
  for (const CollectiveCurve* curve : curves) sources.insert(curve->source);
  const std::string more = sources.size() > 1 ? fmt::format(" and {} more", sources.size() - 1) : "";
  return {Basis::Measured, fmt::format("{}{}{}", prefix, *sources.begin(), more)};
}

/// Fits one level. It asks the planner's own model how much each curve loads that level, so the two cannot part.
class LevelFit {
 public:
  LevelFit(Calibration& calibration, std::size_t level)
      : calibration_(&calibration), level_(level), link_(&calibration.cluster.links[level]) {}

  void fit(const importers::Evidence& evidence) {
    const Bandwidth before = rate();
    const Curves curves = representative(evidence.collectives);
    const bool timed = fit_latency(curves);
    fit_rate(curves);
    fit_messages(evidence, timed);
    pass_outward(rate() / before);
  }

  /// A test across an outer level shows that this one is at least fast enough to feed it.
  void raise_for(const CollectiveCurve& curve) {
    if (rated_ || !shows_rate(curve)) return;
    const Bandwidth needed = rate_for(curve);
    if (needed > rate()) set_rate(needed, measured_in({&curve}, "at least this, by "));
  }

 private:
  Bandwidth rate() const { return link_->bandwidth * link_->efficiency; }

  /// The time when only this level has a rate and a latency; the others keep their latency if `others` says so.
  double predict(const CollectiveCurve& curve, Bytes size, Seconds latency, bool others,
                 Bandwidth rate = Bandwidth(1)) const {
    cluster::Cluster ideal = calibration_->cluster;
    for (Link& link : ideal.links) {
      link.bandwidth = Bandwidth(1e300);
      link.efficiency = link.point_to_point = 1;
      if (!others) link.latency = {};
    }
    ideal.links[level_].bandwidth = rate;
    ideal.links[level_].latency = latency;
    return importers::predict_time(ideal, curve, size).value_or(Seconds()).value();
  }

  /// What latencies add at the curve's peak. NCCL's algorithm, and so the number of hops, depends on them and the size.
  Seconds delay_at_peak(const CollectiveCurve& curve, Seconds latency, bool others) const {
    const CollectiveCurve::Point& peak = importers::peak_of(curve);
    const Bandwidth rate = Bytes(predict(curve, peak.size, Seconds(), false)) / peak.time;
    return Seconds(predict(curve, peak.size, latency, others, rate)) - peak.time;
  }

  /// The rate at which this level gives the curve's peak. A sweep that stops early says little of its limit, so at
  /// most a quarter of the time is put down to latency.
  Bandwidth rate_for(const CollectiveCurve& curve, Seconds latency) const {
    const CollectiveCurve::Point& peak = importers::peak_of(curve);
    const Seconds delay = delay_at_peak(curve, latency, true);
    return Bytes(predict(curve, peak.size, Seconds(), false)) / (peak.time - std::min(delay, peak.time / 4));
  }
  Bandwidth rate_for(const CollectiveCurve& curve) const { return rate_for(curve, link_->latency); }

  /// The latency of this level with which the predicted curve has that overhead.
  Seconds latency_for(const CollectiveCurve& curve, Seconds overhead, bool others) const {
    constexpr int kHalvings = 24;
    Seconds low;
    Seconds high = overhead;
    for (int i = 0; i < kHalvings; ++i) {
      const Seconds middle = (low + high) / 2;
      const Bandwidth rate = shows_rate(curve) ? rate_for(curve, middle) : this->rate();
      const auto time_of = [&](const CollectiveCurve::Point& point) {
        return Seconds(predict(curve, point.size, middle, others, rate));
      };
      (overhead_of(curve, time_of).value_or(Seconds()) < overhead ? low : high) = middle;
    }
    return high;
  }

  bool ends_here(const CollectiveCurve& curve) const {
    return importers::level_of(calibration_->cluster, curve) == link_ &&
           importers::predict_time(calibration_->cluster, curve, kLarge);
  }

  /// The curves that are most like training, without those that are far slower than their peers.
  Curves representative(const std::vector<CollectiveCurve>& all) {
    const auto likeness = [](const CollectiveCurve* curve) {
      const bool ring = curve->name.starts_with("all_") || curve->name == "reduce_scatter";
      return std::tuple(shows_rate(*curve), !curve->device.empty(), ring, ceil_div(curve->ranks, curve->nodes),
                        curve->nodes > 2, !importers::flatters_network(*curve));
    };
    Curves curves;
    for (const CollectiveCurve& curve : all) {
      if (curve.name != "sendrecv" && ends_here(curve)) curves.push_back(&curve);
    }
    if (curves.empty()) return curves;
    const auto best = likeness(std::ranges::max(curves, {}, likeness));
    std::erase_if(curves, [&](const CollectiveCurve* curve) { return likeness(curve) != best; });
    if (!shows_rate(*curves.front())) return curves;
    Bandwidth fastest;
    for (const CollectiveCurve* curve : curves) fastest = std::max(fastest, rate_for(*curve));
    std::erase_if(curves, [&](const CollectiveCurve* curve) {
      if (rate_for(*curve) >= fastest / 2) return false;
      calibration_->notes.push_back(
          fmt::format("{} in {} is under half as fast as another test of the level {}, and is left out of the fit",
                      curve->name, curve->source, link_->name));
      return true;
    });
    return curves;
  }

  bool fit_latency(const Curves& curves) {
    std::vector<double> latencies;
    for (const CollectiveCurve* curve : curves) {
      const auto overhead = overhead_of(*curve, &CollectiveCurve::Point::time);
      if (!overhead) continue;
      // Inner levels that are only assumed may claim more than there is.
      latencies.push_back(
          std::max(latency_for(*curve, *overhead, true), latency_for(*curve, *overhead / 4, false)).value());
    }
    if (!latencies.empty()) set_latency(Seconds(geometric_mean(latencies)), measured_in(curves));
    return !latencies.empty();
  }

  void fit_rate(const Curves& curves) {
    if (curves.empty() || !shows_rate(*curves.front())) return;
    std::vector<double> rates;
    for (const CollectiveCurve* curve : curves) rates.push_back(rate_for(*curve).value());
    set_rate(Bandwidth(geometric_mean(rates)), measured_in(curves));
    rated_ = true;
    if (std::ranges::any_of(curves, [](const auto* one) { return importers::flatters_network(*one); })) {
      calibration_->notes.emplace_back(
          "between two nodes NCCL's all-reduce can send less than a ring does, which flatters the network; "
          "add a test on more nodes, or an all_gather");
    }
  }

  /// Single messages: sendrecv, or else OSU's tests of a pair.
  void fit_messages(const importers::Evidence& evidence, bool timed) {
    const cluster::Cluster& cluster = calibration_->cluster;
    Curves curves;
    std::vector<double> rates;
    for (const CollectiveCurve& curve : evidence.collectives) {
      if (curve.name != "sendrecv" || !ends_here(curve) || !shows_rate(curve)) continue;
      curves.push_back(&curve);
      rates.push_back(rate_for(curve).value());
    }
    const bool streams = std::ranges::any_of(
        evidence.transfers, [](const auto& one) { return one.name == "bandwidth" && shows_rate(one); });
    const bool exchanged = !curves.empty();
    for (const CollectiveCurve& transfer : evidence.transfers) {
      const CollectiveCurve pair{.name = "sendrecv", .ranks = 2, .nodes = transfer.nodes == 1 ? 1 : 2};
      if (!ends_here(pair)) continue;
      if (!timed && transfer.name == "latency" && transfer.points.front().size < kLarge)
        set_latency(transfer.points.front().time, measured_in({&transfer}));
      if (exchanged || !shows_rate(transfer) || (streams && transfer.name == "latency")) continue;
      // The pair had a NIC to itself, which in a job several GPUs may share.
      const int nics = pair.nodes == 2 && cluster.nics_per_node > 0 ? cluster.nics_per_node : cluster.gpus_per_node;
      const double share = std::min(1.0, static_cast<double>(nics) / cluster.gpus_per_node);
      curves.push_back(&transfer);
      rates.push_back(predict(pair, Bytes(1), Seconds(), false) * importers::peak_of(transfer).bus.value() * share);
    }
    if (curves.empty()) return;
    const Bandwidth single(geometric_mean(rates));
    if (!rated_ && calibration_->basis_of(*link_, "efficiency") != Basis::Measured)
      set_rate(std::clamp(link_->bandwidth, single, single / link_->point_to_point), measured_in(curves));
    link_->point_to_point = std::clamp(single / rate(), kLeastShare, 1.0);
    calibration_->mark(*link_, "point_to_point", measured_in(curves));
  }

  /// A nominal bandwidth stays, and the efficiency takes up the difference.
  void set_rate(Bandwidth rate, const cluster::Provenance& provenance) {
    const double share = rate / link_->bandwidth;
    if (calibration_->basis_of(*link_, "bandwidth") != Basis::Nominal || share > 1 || share < kLeastShare) {
      link_->bandwidth = rate;
      calibration_->mark(*link_, "bandwidth", provenance);
    }
    link_->efficiency = rate / link_->bandwidth;
    calibration_->mark(*link_, "efficiency", provenance);
  }

  void set_latency(Seconds latency, const cluster::Provenance& provenance) {
    link_->latency = latency;
    link_->gap = std::min(link_->gap, latency);
    calibration_->mark(*link_, "latency", provenance);
  }

  /// Upper levels of switches carry what the NICs inject, so they keep their taper.
  void pass_outward(double factor) {
    if (link_->kind != cluster::LinkKind::Network || factor == 1) return;
    std::vector<Link>& links = calibration_->cluster.links;
    for (std::size_t outer = level_ + 1; outer < links.size(); ++outer) {
      if (calibration_->basis_of(links[outer], "efficiency") == Basis::Measured) continue;
      links[outer].bandwidth = links[outer].bandwidth * factor;
      calibration_->mark(links[outer], "bandwidth", {Basis::Assumed, "in proportion to " + link_->name});
    }
  }

  Calibration* calibration_;
  std::size_t level_;
  Link* link_;
  bool rated_ = false;
};

void note_gaps(const importers::Evidence& evidence, Calibration& calibration) {
  for (const auto* curves : {&evidence.collectives, &evidence.transfers}) {
    for (const CollectiveCurve& curve : *curves) {
      const auto note = [&](std::string_view text) {
        std::string line = fmt::format("{} in {} {}", curve.name, curve.source, text);
        if (std::ranges::count(calibration.notes, line) == 0) calibration.notes.push_back(std::move(line));
      };
      if (curve.wrong_values > 0) note("delivered wrong values; find out why before you train on these nodes");
      if (curves == &evidence.transfers && curve.nodes == 0) note("is assumed to be between two nodes");
      if (curves == &evidence.collectives && !importers::predict_time(calibration.cluster, curve, kLarge)) {
        note("is left out of the fit: it has one rank, unknown nodes, or no model in the planner");
      } else if (curve.name != "latency" && !shows_rate(curve)) {
        note("peaks below 1 MiB, so it gives no bandwidth");
      }
    }
  }
}

}  // namespace

void fit_links(const importers::Evidence& evidence, Calibration& calibration) {
  std::vector<LevelFit> inner;
  for (std::size_t level = 0; level < calibration.cluster.links.size(); ++level) {
    LevelFit fit(calibration, level);
    fit.fit(evidence);
    for (const CollectiveCurve& curve : evidence.collectives) {
      if (importers::level_of(calibration.cluster, curve) != &calibration.cluster.links[level]) continue;
      for (LevelFit& below : inner) below.raise_for(curve);
    }
    inner.push_back(fit);
  }
  note_gaps(evidence, calibration);
}

}  // namespace caravan::calibrate
