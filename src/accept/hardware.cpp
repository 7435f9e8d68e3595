#include "accept/hardware.h"

#include <algorithm>
#include <map>
#include <set>

#include "accept/peers.h"
#include "base/error.h"
#include "base/text.h"
#include "importers/device_alerts.h"

namespace caravan::accept {
namespace {

using Counts = std::map<std::string, int>;

Check check_count(std::string name, int expected, const Counts& counts, std::string_view noun) {
  Check check{.name = std::move(name), .expected = expected, .unit = Unit::Count, .detail = "nothing counted them"};
  if (counts.empty()) return check;
  check.measured = expected;
  std::vector<std::string> faults;
  for (const auto& [place, count] : counts) {
    if (count == expected) continue;
    check.measured = count;
    faults.push_back(fmt::format("{} has {}", place, counted(count, noun)));
  }
  check.status = faults.empty() ? Status::Pass : Status::Fail;
  check.detail = faults.empty() ? "as the spec says" : first_few(faults);
  return check;
}

/// Every benchmark's job, with all its groups.
std::vector<importers::Evidence::SplitJob> jobs_of(const importers::Evidence& evidence) {
  std::vector<importers::Evidence::SplitJob> jobs = evidence.split_jobs;
  for (const cluster::CollectiveCurve& curve : evidence.collectives) {
    if (curve.nodes > 0) jobs.push_back({curve.ranks, curve.nodes, curve.source});
  }
  return jobs;
}

/// A benchmark may use only some nodes, so the largest counts.
Counts count_nodes(const cluster::Survey& survey, const importers::Evidence& evidence) {
  if (!survey.hosts.empty()) return {{"the job", static_cast<int>(survey.hosts.size())}};
  const std::vector<importers::Evidence::SplitJob> jobs = jobs_of(evidence);
  if (jobs.empty()) return {};
  const importers::Evidence::SplitJob& largest =
      *std::ranges::max_element(jobs, {}, &importers::Evidence::SplitJob::nodes);
  return {{largest.source, largest.nodes}};
}

/// The driver's count is the better one, since a benchmark may use only some GPUs of a node.
Counts count_gpus(const importers::Evidence& evidence) {
  std::map<std::string, std::set<int>> seen;
  for (const importers::Device& device : evidence.devices) {
    if (device.lost.empty()) seen[device.host.empty() ? device.source : device.host].insert(device.index);
  }
  Counts counts;
  for (const auto& [place, gpus] : seen) counts[place] = static_cast<int>(gpus.size());
  for (const importers::NodeTopology& node : evidence.node_topologies) counts[node.source] = node.gpus;
  if (!counts.empty()) return counts;
  for (const auto& [ranks, nodes, source] : jobs_of(evidence)) {
    if (counts.empty() || ranks / nodes > counts.begin()->second)
      counts = {{fmt::format("each node of {}", source), ranks / nodes}};
  }
  return counts;
}

template <typename Meets>
Check check_text(std::string name, const std::string& wanted, std::set<std::string> found, Meets meets) {
  found.erase("");
  if (found.empty())
    return {.name = std::move(name), .detail = fmt::format("nothing gave it; the spec asks for {}", wanted)};
  return {.name = std::move(name),
          .status = std::ranges::all_of(found, meets) ? Status::Pass : Status::Fail,
          .detail = fmt::format("found {}; the spec asks for {}", first_few({found.begin(), found.end()}), wanted)};
}

/// What would have shown one kind of fault.
struct Coverage {
  /// Such as "8 GPUs"; empty if nothing would have.
  std::string read;
  /// Why it could still have missed one; may be empty.
  std::string gap;
};

/// `reports` says whether a GPU's source has the readings that it takes.
template <typename Reports>
Coverage cover(const std::vector<importers::Device>& devices, const Spec& spec, Reports reports) {
  std::set<std::string> sources;
  std::int64_t count = 0;
  for (const importers::Device& device : devices) {
    if (!reports(device)) continue;
    sources.insert(device.source);
    ++count;
  }
  if (count == 0) return {};
  Coverage coverage{.read = counted(count, "GPU")};
  const auto silent = std::ranges::find_if(
      devices, [&](const importers::Device& device) { return !reports(device) && sources.contains(device.source); });
  const std::int64_t ordered = std::int64_t{spec.nodes.value_or(1)} * spec.gpus_per_node.value_or(1);
  if (silent != devices.end()) {
    coverage.gap = fmt::format("{} does not report it ({})", importers::label_of(*silent), silent->source);
  } else if (count < ordered) {
    coverage.gap = fmt::format("the spec has {}{}", spec.gpus_per_node ? "" : "at least ", with_commas(ordered));
  }
  return coverage;
}

Coverage cover_kernel_logs(const importers::Evidence& evidence, const Spec& spec) {
  const std::vector<importers::KernelLog>& logs = evidence.kernel_logs;
  Coverage coverage{.read = counted(std::ssize(logs), "kernel log")};
  std::set<std::string> hosts;
  for (const importers::KernelLog& log : logs) hosts.insert(log.hosts.begin(), log.hosts.end());
  const std::int64_t nodes = std::ssize(hosts) + std::ranges::count_if(logs, [](const importers::KernelLog& log) {
                               return log.hosts.empty();
                             });
  if (const auto quiet = std::ranges::find(logs, false, &importers::KernelLog::has_gpu_driver); quiet != logs.end()) {
    coverage.gap = fmt::format("no GPU's driver speaks in {}, so it may be of another machine or have lost its start",
                               quiet->source);
  } else if (nodes < spec.nodes) {
    coverage.gap = fmt::format("the spec has {} nodes", spec.nodes.value_or(0));
  }
  return coverage;
}

/// Without coverage or an alert, there is no check.
void add_alerts(std::string name, std::initializer_list<importers::AlertKind> kinds,
                const std::vector<importers::Alert>& alerts, const Coverage& coverage, std::vector<Check>& checks) {
  Check check{.name = std::move(name), .status = Status::Pass, .expected = 0, .unit = Unit::Count};
  std::vector<std::string> causes;
  for (const importers::Alert& alert : alerts) {
    if (std::ranges::find(kinds, alert.kind) == kinds.end()) continue;
    check.status =
        std::max(check.status, alert.severity == importers::Severity::Critical ? Status::Fail : Status::Warn);
    causes.push_back(fmt::format("{}: {} ({})", alert.subject, alert.cause, alert.source));
  }
  if (causes.empty() && coverage.read.empty()) return;
  check.measured = static_cast<double>(causes.size());
  check.detail = causes.empty() ? fmt::format("no fault in {}", coverage.read) : first_few(causes);
  if (!coverage.gap.empty()) check.doubt(coverage.gap);
  checks.push_back(std::move(check));
}

}  // namespace

std::vector<Check> check_inventory(const cluster::Survey& survey, const importers::Evidence& evidence,
                                   const Spec& spec) {
  std::vector<Check> checks;
  if (spec.nodes) checks.push_back(check_count("node_count", *spec.nodes, count_nodes(survey, evidence), "node"));
  if (spec.gpus_per_node) {
    Counts counts = count_gpus(evidence);
    // Without a driver to ask, a live run can only count its ranks.
    const bool ranks = counts.empty();
    for (const cluster::Survey::Member& member : survey.members) {
      if (ranks) ++counts[survey.hosts.at(static_cast<std::size_t>(member.node))];
    }
    checks.push_back(check_count("gpu_count", *spec.gpus_per_node, counts, ranks ? "rank" : "GPU"));
  }
  if (!spec.gpu.empty()) {
    std::set<std::string> found;
    for (const importers::Device& device : evidence.devices) found.insert(device.name);
    for (const cluster::CollectiveCurve& curve : evidence.collectives) found.insert(curve.device);
    checks.push_back(check_text("gpu_model", spec.gpu, found, [&](const std::string& name) {
      return to_lower(name).find(to_lower(spec.gpu)) != std::string::npos;
    }));
  }
  for (const auto& entry : spec.versions) {
    std::set<std::string> found;
    for (const auto& [component, version] : evidence.versions) {
      if (component == entry.first) found.insert(version);
    }
    for (const importers::Device& device : evidence.devices) {
      if (entry.first == "driver") found.insert(device.driver_version);
    }
    checks.push_back(check_text(entry.first + "_version", entry.second, found,
                                [&](const std::string& version) { return satisfies(version, entry.second); }));
  }
  return checks;
}

std::vector<Check> check_devices(const importers::Evidence& evidence, const Spec& spec) {
  const std::vector<importers::Device>& devices = evidence.devices;
  const Coverage ecc =
      cover(devices, spec, [](const importers::Device& gpu) { return gpu.ecc_uncorrected.has_value(); });
  const Coverage xid = evidence.kernel_logs.empty()
                           ? cover(devices, spec, [](const importers::Device& gpu) { return gpu.last_xid.has_value(); })
                           : cover_kernel_logs(evidence, spec);
  Coverage heat = cover(devices, spec, [](const importers::Device& gpu) { return gpu.throttling.has_value(); });
  Coverage links = cover(devices, spec, [](const importers::Device& gpu) {
    return (gpu.pcie_width && gpu.pcie_most_width) || gpu.nvlinks_up > 0;
  });
  bool all_idle = true;
  for (const importers::Device& gpu : devices) {
    const bool idle = gpu.utilization == 0;
    all_idle = all_idle && (!gpu.throttling || (idle && !gpu.earlier_busy));
    if (idle && gpu.pcie_width && gpu.pcie_width < gpu.pcie_most_width)
      links.gap = fmt::format("{} is idle, and its PCIe link narrow; read it under load", importers::label_of(gpu));
  }
  if (all_idle) heat.gap = "idle GPUs do not throttle; read them under load";

  const std::vector<importers::Alert> alerts = importers::hardware_alerts(devices, evidence.kernel_logs);
  std::vector<Check> checks;
  add_alerts("ecc", {importers::AlertKind::Ecc}, alerts, ecc, checks);
  add_alerts("xid", {importers::AlertKind::Xid, importers::AlertKind::Driver}, alerts, xid, checks);
  add_alerts("throttling", {importers::AlertKind::Throttling, importers::AlertKind::Temperature}, alerts, heat, checks);
  add_alerts("link_state", {importers::AlertKind::Pcie, importers::AlertKind::Nvlink}, alerts, links, checks);
  return checks;
}

}  // namespace caravan::accept
