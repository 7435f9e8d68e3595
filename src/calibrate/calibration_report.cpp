#include "calibrate/calibration_report.h"

#include <fmt/core.h>

#include <cmath>

#include "base/report/table.h"
#include "base/text.h"
#include "importers/curves.h"

namespace caravan::calibrate {
namespace {

using cluster::Cluster;
using cluster::CollectiveCurve;

Json known(int count) { return count > 0 ? Json(count) : Json(); }
std::string shown(int count) { return count > 0 ? std::to_string(count) : "?"; }
std::string shown(std::optional<Bandwidth> rate) { return rate ? to_string(*rate) : "not measured"; }

std::string error_of(const Cluster& cluster, const CollectiveCurve& curve, const CollectiveCurve::Point& point) {
  const auto predicted = importers::predict_time(cluster, curve, point.size);
  if (!predicted) return "-";
  const double percent = 100 * (*predicted / point.time - 1);
  return std::abs(percent) < 0.05 ? "0.0%" : fmt::format("{:+.1f}%", percent);
}

std::string collectives_text(const CalibrationReport& report) {
  if (report.evidence.collectives.empty()) return "";
  Table table({"<collective", "ranks", "nodes", "peak bus", "at", "fitted time", "<file"});
  for (const CollectiveCurve& curve : report.evidence.collectives) {
    const CollectiveCurve::Point& peak = importers::peak_of(curve);
    table.add({curve.name, shown(curve.ranks), shown(curve.nodes), to_string(peak.bus), to_string(peak.size),
               error_of(report.calibration.cluster, curve, peak), printable(curve.source)});
  }
  return table.render() + '\n';
}

std::string findings_text(const importers::Evidence& evidence) {
  std::string text;
  const auto add = [&](const std::string& source, const std::string& finding) {
    text += fmt::format("{}: {}\n", printable(source), finding);
  };
  for (const CollectiveCurve& curve : evidence.transfers) {
    const bool timed = curve.name == "latency";
    const CollectiveCurve::Point& point = timed ? curve.points.front() : importers::peak_of(curve);
    add(curve.source, fmt::format("{} between two ranks, at {}", timed ? to_string(point.time) : to_string(point.bus),
                                  to_string(point.size)));
  }
  for (const auto& rates : evidence.storage)
    add(rates.source, fmt::format("read {}, write {}", shown(rates.read), shown(rates.write)));
  for (const importers::NodeTopology& node : evidence.node_topologies) {
    const std::string links = node.nvlink_group == 1 ? "no NVLink"
                                                     : fmt::format("{} each in groups of {}",
                                                                   counted(node.nvlinks, "NVLink"), node.nvlink_group);
    add(node.source, fmt::format("{}, {}, {}", counted(node.gpus, "GPU"), links, counted(node.nics, "NIC")));
  }
  for (const importers::SwitchTopology& tree : evidence.switch_topologies) {
    add(tree.source, fmt::format("{} in {} of about {}, on {}", counted(tree.nodes, "node"),
                                 counted(tree.groups, tree.blocks ? "block" : "leaf group"), tree.nodes_per_group,
                                 counted(tree.levels, "level")));
  }
  return text.empty() ? text : text + '\n';
}

std::string cluster_text(const Calibration& calibration) {
  const Cluster& cluster = calibration.cluster;
  const cluster::Origins origins = cluster::read_origins(calibration.text());
  Table table({"<cluster", "value", "<basis", "<source"});
  const auto add = [&](const std::string& label, const std::string& value, const std::string& key) {
    const auto found = origins.find(key);
    const cluster::Origin origin = found == origins.end() ? cluster::Origin() : found->second;
    table.add({label, value, std::string(name_of(origin.basis)), origin.source});
  };
  add("GPU", cluster.accelerator.name, "accelerator.name");
  add("memory", to_string(cluster.accelerator.memory), "accelerator.memory");
  add("GPUs a node", shown(cluster.gpus_per_node), "gpus_per_node");
  if (cluster.gpus > 0) add("GPUs", shown(cluster.gpus), "gpus");
  if (cluster.nics_per_node > 0) add("NICs a node", shown(cluster.nics_per_node), "nics_per_node");
  if (cluster.nodes_per_switch > 0) add("nodes a switch", shown(cluster.nodes_per_switch), "nodes_per_switch");
  for (const cluster::Link& link : cluster.links) {
    const auto key = [&](std::string_view name) { return fmt::format("links.{}.{}", link.name, name); };
    add(link.name + " for each GPU", to_string(link.bandwidth), key("bandwidth"));
    if (link.efficiency < 1) add("  efficiency", percent(link.efficiency), key("efficiency"));
    add("  latency", to_string(link.latency), key("latency"));
  }
  if (cluster.storage_bandwidth) add("storage", shown(cluster.storage_bandwidth), "storage_bandwidth");
  return table.render();
}

std::string prediction_text(const Cluster& cluster, const CollectiveCurve& curve) {
  Table table({"size", "measured", "predicted", "error"});
  for (const CollectiveCurve::Point& point : curve.points) {
    if (point.size < kMiB && curve.points.back().size >= kMiB) continue;
    const auto predicted = importers::predict_time(cluster, curve, point.size);
    table.add({to_string(point.size), to_string(point.time), predicted ? to_string(*predicted) : "-",
               error_of(cluster, curve, point)});
  }
  return fmt::format("\nNot fitted to: {} on {} ranks, {} nodes ({})\n{}", curve.name, shown(curve.ranks),
                     shown(curve.nodes), printable(curve.source), table.render());
}

Json curve_json(const Cluster& cluster, const CollectiveCurve& curve) {
  Json points = Json::list();
  for (const CollectiveCurve::Point& point : curve.points) {
    points.push(Json::object({{"size_bytes", point.size},
                              {"time_s", point.time},
                              {"bus_bytes_per_s", point.bus},
                              {"predicted_time_s", importers::predict_time(cluster, curve, point.size)}}));
  }
  return Json::object({{"name", curve.name},
                       {"ranks", known(curve.ranks)},
                       {"nodes", known(curve.nodes)},
                       {"device", curve.device},
                       {"peak_bus_bytes_per_s", importers::peak_of(curve).bus},
                       {"wrong_values", curve.wrong_values},
                       {"source", curve.source},
                       {"points", points}});
}

template <typename Items, typename Describe>
Json list_of(const Items& items, Describe describe) {
  Json list = Json::list();
  for (const auto& item : items) list.push(describe(item));
  return list;
}

Json transfer_json(const CollectiveCurve& curve) {
  return Json::object({{"nodes", known(curve.nodes)},
                       {"latency_s", curve.name == "latency" ? Json(curve.points.front().time) : Json()},
                       {"peak_bytes_per_s", importers::peak_of(curve).bus},
                       {"source", curve.source}});
}

Json storage_json(const cluster::StorageRates& rates) {
  return Json::object({{"read_bytes_per_s", rates.read}, {"write_bytes_per_s", rates.write}, {"source", rates.source}});
}

Json node_json(const importers::NodeTopology& node) {
  return Json::object({{"gpus", node.gpus},
                       {"nics", node.nics},
                       {"nvlinks", node.nvlinks},
                       {"nvlink_group", node.nvlink_group},
                       {"source", node.source}});
}

Json switches_json(const importers::SwitchTopology& tree) {
  return Json::object({{"kind", tree.blocks ? "block" : "tree"},
                       {"nodes", tree.nodes},
                       {"groups", tree.groups},
                       {"nodes_per_group", tree.nodes_per_group},
                       {"levels", tree.levels},
                       {"source", tree.source}});
}

Json link_json(const cluster::Link& link) {
  return Json::object({{"name", link.name},
                       {"bandwidth_bytes_per_s", link.bandwidth},
                       {"efficiency", link.efficiency},
                       {"latency_s", link.latency},
                       {"point_to_point", link.point_to_point}});
}

Json cluster_json(const Calibration& calibration) {
  const Cluster& cluster = calibration.cluster;
  Json origins = Json::object();
  for (const auto& [key, origin] : cluster::read_origins(calibration.text()))
    origins.set(key, Json::object({{"basis", name_of(origin.basis)}, {"source", origin.source}}));
  return Json::object({{"name", cluster.name},
                       {"accelerator", cluster.accelerator.name},
                       {"memory_bytes", cluster.accelerator.memory},
                       {"gpus", known(cluster.gpus)},
                       {"gpus_per_node", cluster.gpus_per_node},
                       {"links", list_of(cluster.links, link_json)},
                       {"storage_bytes_per_s", cluster.storage_bandwidth},
                       {"origins", origins}});
}

}  // namespace

std::string calibration_text(const CalibrationReport& report) {
  std::string text = collectives_text(report) + findings_text(report.evidence) + cluster_text(report.calibration);
  for (const CollectiveCurve& curve : report.held_out) text += prediction_text(report.calibration.cluster, curve);
  text += '\n';
  for (const std::string& warning : report.evidence.warnings) text += fmt::format("Warning: {}\n", printable(warning));
  for (const std::string& note : report.calibration.notes) text += fmt::format("Note: {}\n", printable(note));
  return text + (report.path.empty() ? "Save it with -o CLUSTER.toml.\n"
                                     : fmt::format("Saved. Plan with --cluster {}\n", printable(report.path)));
}

Json calibration_json(const CalibrationReport& report) {
  const importers::Evidence& evidence = report.evidence;
  const auto curve = [&](const CollectiveCurve& one) { return curve_json(report.calibration.cluster, one); };
  const auto file = [](const auto& one) { return Json::object({{"path", one.path}, {"format", one.format}}); };
  return Json::object({{"files", list_of(evidence.files, file)},
                       {"collectives", list_of(evidence.collectives, curve)},
                       {"transfers", list_of(evidence.transfers, transfer_json)},
                       {"storage", list_of(evidence.storage, storage_json)},
                       {"node_topologies", list_of(evidence.node_topologies, node_json)},
                       {"switch_topologies", list_of(evidence.switch_topologies, switches_json)},
                       {"cluster", cluster_json(report.calibration)},
                       {"predictions", list_of(report.held_out, curve)},
                       {"warnings", evidence.warnings},
                       {"notes", report.calibration.notes}});
}

}  // namespace caravan::calibrate
