#include "accept/judge.h"

#include <algorithm>
#include <map>

#include "accept/hardware.h"
#include "accept/peers.h"
#include "base/error.h"
#include "base/text.h"
#include "importers/curves.h"

namespace caravan::accept {
namespace {

using cluster::Cluster;
using cluster::CollectiveCurve;
using cluster::LinkKind;

/// For a CPU's cores and memory, which other programs share.
Tolerance lenient(const Tolerance& tolerance) { return {tolerance.fail, tolerance.fail / 2}; }

/// Measured, and skipped until something says what it should be.
Check unjudged(Layer layer, std::string name, double measured, Unit unit, std::string_view remedy) {
  return {.layer = layer,
          .name = std::move(name),
          .measured = measured,
          .unit = unit,
          .detail = fmt::format("nothing to hold it against; give {}", remedy)};
}

constexpr std::string_view kModelOrFloor = "--cluster, or a floor in --spec";
constexpr std::string_view kFloor = "a floor in --spec";

/// Returns the measured share of `expected`.
double hold_against(Check& check, Bandwidth expected, const Tolerance& tolerance, const Cluster& cluster) {
  const double share = check.measured.value_or(0) / expected.value();
  check.expected = expected.value();
  check.status = tolerance.judge(share);
  check.detail = fmt::format("{:.0f}% of the prediction for {}", 100 * share, cluster.name);
  return share;
}

Check judge_curve(const CollectiveCurve& curve, const std::optional<Cluster>& cluster, const Spec& spec,
                  Degradation& degradation) {
  Check check =
      unjudged(Layer::Network, curve.name, importers::peak_of(curve).bus.value(), Unit::ByteRate, kModelOrFloor);
  check.qualifier = curve.ranks > 0 ? counted(curve.ranks, "rank") : "";
  if (curve.nodes > 0) check.qualifier += fmt::format(" on {}", counted(curve.nodes, "node"));
  const CollectiveCurve::Point& largest = *std::ranges::max_element(curve.points, {}, &CollectiveCurve::Point::size);
  check.multi_node = curve.nodes > 1;
  check.measures_network = check.multi_node && !importers::flatters_network(curve) && largest.size >= kMiB;
  if (!cluster) return check;

  const std::optional<Seconds> time = importers::predict_time(*cluster, curve, largest.size);
  if (!time || largest.size <= Bytes(0)) {
    check.detail = curve.nodes == 0 ? fmt::format("{} does not say where its ranks ran; give {}", curve.source, kFloor)
                                    : fmt::format("{} has no prediction for it", cluster->name);
    return check;
  }
  const Bandwidth expected = largest.size / *time * importers::bus_factor(curve.name, curve.ranks);
  const bool network = importers::level_of(*cluster, curve)->kind == LinkKind::Network;
  const bool shared = !network && cluster->accelerator.kind == cluster::DeviceKind::Cpu;
  const Tolerance tolerance = shared ? lenient(spec.model) : spec.model;
  const double share = hold_against(check, expected, tolerance, *cluster);
  if (largest.size < kMiB) {
    check.status = Status::Pass;
    check.doubt(fmt::format("sizes up to {} show latency, not bandwidth", to_string(largest.size)));
  } else if (check.status == Status::Pass) {
    if (largest.bus / expected < tolerance.fail) {
      check.status = Status::Warn;
      check.detail += fmt::format(", but only {} at {}", to_string(largest.bus), to_string(largest.size));
    }
  } else {
    // It has shown a fault, whatever else it might have hidden.
    check.measures_network = check.multi_node;
    double& part = network ? degradation.network : degradation.interconnect;
    part = std::min(part, share);
    check.detail += fmt::format(", in {}", curve.source);
    if (network && share < 0.15 && cluster->accelerator.kind == cluster::DeviceKind::Gpu)
      check.detail += "; a fall back to TCP looks like this, and NCCL_DEBUG=INFO names the transport";
  }
  return check;
}

std::optional<Check> judge_values(const std::vector<CollectiveCurve>& curves) {
  if (curves.empty()) return std::nullopt;
  Check check{.layer = Layer::Network, .name = "wrong_values", .unit = Unit::Count};
  std::vector<std::string> faults;
  std::int64_t checked = 0;
  double wrong = 0;
  for (const CollectiveCurve& curve : curves) {
    // One rank alone sends nothing.
    if (!curve.wrong_values || (curve.ranks == 1 && curve.wrong_values == 0)) continue;
    ++checked;
    wrong += static_cast<double>(*curve.wrong_values);
    if (*curve.wrong_values > 0) faults.push_back(fmt::format("{} gave wrong values in {}", curve.name, curve.source));
  }
  check.detail = "the results were not checked";
  if (checked == 0) return check;
  check.status = faults.empty() ? Status::Pass : Status::Fail;
  check.measured = wrong;
  check.expected = 0;
  check.detail = faults.empty() ? fmt::format("none in {}", counted(checked, "checked test")) : first_few(faults);
  return check;
}

/// Peers cannot show a fault that all nodes share, but the model can.
Check judge_pairs(const cluster::Survey& survey, const std::optional<Cluster>& cluster, const Spec& spec,
                  Degradation& degradation) {
  std::vector<double> speeds;
  speeds.reserve(survey.pairs.size());
  for (const cluster::Survey::Pair& pair : survey.pairs) speeds.push_back(pair.bandwidth.value());
  const bool two = survey.hosts.size() == 2;
  const double speed = two ? std::ranges::min(speeds) : typical(speeds);
  Check check = unjudged(Layer::Network, "pair_bandwidth", speed, Unit::ByteRate, kModelOrFloor);
  check.multi_node = check.measures_network = true;
  if (!cluster) return check;
  const auto link = std::ranges::find(cluster->links, LinkKind::Network, &cluster::Link::kind);
  if (link == cluster->links.end()) {
    check.detail = fmt::format("{} has no network", cluster->name);
    return check;
  }
  Bandwidth expected = link->bandwidth * cluster->gpus_per_node;
  if (cluster->accelerator.kind == cluster::DeviceKind::Gpu) {
    // Each GPU has its own port, and a single message fills only some of it.
    const double used = static_cast<double>(survey.members.size()) / static_cast<double>(survey.hosts.size());
    expected =
        link->bandwidth * link->efficiency * link->point_to_point * std::clamp<double>(used, 1, cluster->gpus_per_node);
  }
  const double share = hold_against(check, expected, spec.model, *cluster);
  if (check.status == Status::Pass) return check;
  degradation.network = std::min(degradation.network, share);
  if (two) check.detail += fmt::format("; it cannot be told whether {} is at fault", join(survey.hosts, " or "));
  return check;
}

/// A test that could hide a slow network stands only beside one that could not.
void judge_network(const cluster::Survey& survey, const std::vector<CollectiveCurve>& curves,
                   const std::optional<Cluster>& cluster, const Spec& spec, Acceptance& acceptance) {
  std::vector<Check>& checks = acceptance.checks;
  std::vector<std::size_t> flattering;
  for (const CollectiveCurve& curve : curves) {
    if (curve.points.empty()) continue;
    if (importers::flatters_network(curve)) flattering.push_back(checks.size());
    checks.push_back(judge_curve(curve, cluster, spec, acceptance.degradation));
  }
  if (const auto values = judge_values(curves)) checks.push_back(*values);
  if (!survey.pairs.empty()) checks.push_back(judge_pairs(survey, cluster, spec, acceptance.degradation));
  if (std::ranges::any_of(checks, [](const Check& check) { return check.measures_network && check.is_judged(); }))
    return;
  for (const std::size_t place : flattering) {
    checks[place].doubt(
        "an all-reduce on two nodes does not vouch for the network: it can reach that with ports at half their rate; "
        "add an all_gather, or a test on more nodes");
  }
}

/// What a spec asks of a collective, it asks of one across all its nodes.
void list_narrow_tests(const std::vector<CollectiveCurve>& curves, const Spec& spec, std::vector<Check>& checks) {
  if (!spec.nodes) return;
  std::map<std::string, int> widest;
  for (const CollectiveCurve& curve : curves) widest[curve.name] = std::max(widest[curve.name], curve.nodes);
  for (const auto& [name, nodes] : widest) {
    if (name == "sendrecv" || std::max(nodes, 1) >= *spec.nodes || std::ranges::count(spec.required, name) == 0)
      continue;
    checks.push_back({.layer = Layer::Network,
                      .name = name,
                      .unit = Unit::ByteRate,
                      .detail = nodes == 0 ? "no test of it says where its ranks ran"
                                           : fmt::format("its widest test ran on {}", counted(nodes, "node")),
                      .qualifier = fmt::format("on the spec's {} nodes", *spec.nodes)});
  }
}

void judge_storage(const cluster::StorageRates& rates, bool several, const std::optional<Cluster>& cluster,
                   const Spec& spec, std::vector<Check>& checks) {
  const auto add = [&](Check check) {
    if (several) check.qualifier = rates.source;
    checks.push_back(std::move(check));
  };
  if (rates.read) {
    Check check = unjudged(Layer::Storage, "storage_read", rates.read->value(), Unit::ByteRate,
                           "storage_bandwidth in --cluster, or a floor in --spec");
    if (cluster && cluster->storage_bandwidth)
      hold_against(check, cluster->storage_bandwidth.value(), spec.model, *cluster);
    add(check);
  }
  if (rates.write) add(unjudged(Layer::Storage, "storage_write", rates.write->value(), Unit::ByteRate, kFloor));
  if (rates.small_files_per_s)
    add(unjudged(Layer::Storage, "small_files", *rates.small_files_per_s, Unit::Rate, kFloor));
}

}  // namespace

Acceptance judge(const cluster::Survey& survey, const importers::Evidence& evidence,
                 const std::optional<Cluster>& cluster, const Spec& spec) {
  Acceptance acceptance{
      .checks = check_inventory(survey, evidence, spec), .hosts = survey.hosts, .pairs = survey.pairs};
  if (survey.hosts.empty()) acceptance.hosts.assign(evidence.hosts.begin(), evidence.hosts.end());
  for (const importers::Evidence::File& file : evidence.files) {
    if (acceptance.files.empty() || acceptance.files.back() != file.path) acceptance.files.push_back(file.path);
  }
  std::vector<Check>& checks = acceptance.checks;
  for (const auto& some : {check_devices(evidence, spec), evidence.verdicts})
    checks.insert(checks.end(), some.begin(), some.end());
  find_slow_ranks(survey, evidence.devices.empty() ? lenient(spec.peers) : spec.peers, acceptance);

  std::vector<CollectiveCurve> curves = survey.collectives;
  curves.insert(curves.end(), evidence.collectives.begin(), evidence.collectives.end());
  for (const CollectiveCurve& transfer : evidence.transfers) {
    if (transfer.name == "bandwidth") curves.emplace_back(transfer).name = "sendrecv";
  }
  judge_network(survey, curves, cluster, spec, acceptance);
  list_narrow_tests(curves, spec, checks);
  find_slow_links(survey, spec.peers, acceptance);
  if (survey.oversubscription)
    checks.push_back(unjudged(Layer::Network, "bisection", 1 / *survey.oversubscription, Unit::Ratio, kFloor));

  if (survey.storage) judge_storage(*survey.storage, /*several=*/false, cluster, spec, checks);
  for (const cluster::StorageRates& rates : evidence.storage)
    judge_storage(rates, evidence.storage.size() > 1, cluster, spec, checks);
  return acceptance;
}

Cluster degraded(Cluster cluster, const Degradation& degradation) {
  // A part that was measured at zero still needs a finite time.
  const auto slow = [](auto& rate, double share) { rate = rate * std::max(share, 1e-6); };
  for (auto& [precision, peak] : cluster.accelerator.peak) slow(peak, degradation.gemm);
  slow(cluster.accelerator.memory_bandwidth, degradation.memory);
  for (cluster::Link& link : cluster.links)
    slow(link.bandwidth, link.kind == LinkKind::Network ? degradation.network : degradation.interconnect);
  return cluster;
}

}  // namespace caravan::accept
