#include "calibrate/report.h"

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "base/text.h"
#include "importers/curves.h"

namespace caravan::calibrate {
namespace {

using cluster::Cluster;
using cluster::CollectiveCurve;

std::optional<int> known(int count) { return count > 0 ? std::optional(count) : std::nullopt; }
std::string shown(int count) { return count > 0 ? std::to_string(count) : "?"; }
std::string shown(std::optional<Bandwidth> rate) { return rate ? to_string(*rate) : "not measured"; }

/// Each of `items` as a row that derives from it.
template <typename Row, typename Item, typename... More>
std::vector<Row> rows_of(const std::vector<Item>& items, const More&... more) {
  std::vector<Row> rows;
  rows.reserve(items.size());
  for (const Item& item : items) rows.push_back({item, more...});
  return rows;
}

struct PointRow : CollectiveCurve::Point {
  std::optional<Seconds> predicted;

  std::string error() const {
    if (!predicted) return "-";
    const double percent = 100 * (*predicted / time - 1);
    return std::abs(percent) < 0.05 ? "0.0%" : fmt::format("{:+.1f}%", percent);
  }
};

void list_columns(Columns<PointRow>& columns) {
  columns.add("size_bytes", "size", &PointRow::size);
  columns.add("time_s", "measured", &PointRow::time);
  columns.add("bus_bytes_per_s", &PointRow::bus);
  columns.add("predicted_time_s", "predicted", &PointRow::predicted).blank("-");
  columns.add("", ">error", &PointRow::error);
}

/// A test of a collective, beside what the calibrated cluster predicts of it.
struct CurveRow : CollectiveCurve {
  const Cluster* cluster = nullptr;

  PointRow beside(const Point& point) const { return {point, importers::predict_time(*cluster, *this, point.size)}; }
  PointRow peak() const { return beside(importers::peak_of(*this)); }
  std::vector<PointRow> point_rows() const {
    std::vector<PointRow> rows;
    rows.reserve(points.size());
    for (const Point& point : points) rows.push_back(beside(point));
    return rows;
  }
};

void list_columns(Columns<CurveRow>& columns) {
  using Row = CurveRow;
  columns.add("name", "collective", &Row::name);
  columns.add("ranks", "ranks", [](const Row& row) { return known(row.ranks); }).shown([](const Row& row) {
    return shown(row.ranks);
  });
  columns.add("nodes", "nodes", [](const Row& row) { return known(row.nodes); }).shown([](const Row& row) {
    return shown(row.nodes);
  });
  columns.add("device", &Row::device);
  columns.add("peak_bus_bytes_per_s", "peak bus", [](const Row& row) { return importers::peak_of(row).bus; });
  columns.add("", "at", [](const Row& row) { return importers::peak_of(row).size; });
  columns.add("", ">fitted time", [](const Row& row) { return row.peak().error(); });
  columns.add("wrong_values", &Row::wrong_values);
  columns.add("source", "file", &Row::source);
  columns.add("points", &Row::point_rows);
}

struct FileRow : importers::Evidence::File {};

void list_columns(Columns<FileRow>& columns) {
  columns.add("path", &FileRow::path);
  columns.add("format", &FileRow::format);
}

struct TransferRow : CollectiveCurve {};

void list_columns(Columns<TransferRow>& columns) {
  using Row = TransferRow;
  columns.add("nodes", [](const Row& row) { return known(row.nodes); });
  columns.add("latency_s", [](const Row& row) {
    return row.name == "latency" ? std::optional(row.points.front().time) : std::nullopt;
  });
  columns.add("peak_bytes_per_s", [](const Row& row) { return importers::peak_of(row).bus; });
  columns.add("source", &Row::source);
}

struct StorageRow : cluster::StorageRates {};

void list_columns(Columns<StorageRow>& columns) {
  columns.add("read_bytes_per_s", &StorageRow::read);
  columns.add("write_bytes_per_s", &StorageRow::write);
  columns.add("source", &StorageRow::source);
}

struct NodeRow : importers::NodeTopology {};

void list_columns(Columns<NodeRow>& columns) {
  columns.add("gpus", &NodeRow::gpus);
  columns.add("nics", &NodeRow::nics);
  columns.add("nvlinks", &NodeRow::nvlinks);
  columns.add("nvlink_group", &NodeRow::nvlink_group);
  columns.add("source", &NodeRow::source);
}

struct SwitchesRow : importers::SwitchTopology {};

void list_columns(Columns<SwitchesRow>& columns) {
  columns.add("kind", [](const SwitchesRow& row) { return std::string_view(row.blocks ? "block" : "tree"); })
      .choices({"block", "tree"});
  columns.add("nodes", &SwitchesRow::nodes);
  columns.add("groups", &SwitchesRow::groups);
  columns.add("nodes_per_group", &SwitchesRow::nodes_per_group);
  columns.add("levels", &SwitchesRow::levels);
  columns.add("source", &SwitchesRow::source);
}

struct LinkRow : cluster::Link {};

void list_columns(Columns<LinkRow>& columns) {
  columns.add("name", &LinkRow::name);
  columns.add("bandwidth_bytes_per_s", &LinkRow::bandwidth);
  columns.add("efficiency", &LinkRow::efficiency);
  columns.add("latency_s", &LinkRow::latency);
  columns.add("point_to_point", &LinkRow::point_to_point);
}

struct ProvenanceRow : cluster::Provenance {};

void list_columns(Columns<ProvenanceRow>& columns) {
  columns.add("basis", &ProvenanceRow::basis);
  columns.add("source", &ProvenanceRow::source);
}

struct ClusterRow : Cluster {
  std::map<std::string, ProvenanceRow> provenances;
};

void list_columns(Columns<ClusterRow>& columns) {
  using Row = ClusterRow;
  columns.add("name", &Row::name);
  columns.add("accelerator", [](const Row& row) { return row.accelerator.name; });
  columns.add("memory_bytes", [](const Row& row) { return row.accelerator.memory; });
  columns.add("gpus", [](const Row& row) { return known(row.gpus); });
  columns.add("gpus_per_node", &Row::gpus_per_node);
  columns.add("links", [](const Row& row) { return rows_of<LinkRow>(row.links); });
  columns.add("storage_bytes_per_s", &Row::storage_bandwidth);
  columns.add("origins", &Row::provenances);
}

ClusterRow cluster_row(const CalibrationReport& report) {
  ClusterRow row{report.calibration.cluster};
  for (const auto& [key, provenance] : cluster::read_provenance(report.calibration.text()))
    row.provenances[key] = {provenance};
  return row;
}

std::vector<CurveRow> fitted_rows(const CalibrationReport& report) {
  return rows_of<CurveRow>(report.evidence.collectives, &report.calibration.cluster);
}

std::vector<CurveRow> held_out_rows(const CalibrationReport& report) {
  return rows_of<CurveRow>(report.held_out, &report.calibration.cluster);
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
  return text;
}

Table cluster_table(const ClusterRow& cluster) {
  Table table({"<cluster", "value", "<basis", "<source"});
  const auto add = [&](const std::string& label, const std::string& value, const std::string& key) {
    const auto found = cluster.provenances.find(key);
    const ProvenanceRow provenance = found == cluster.provenances.end() ? ProvenanceRow() : found->second;
    table.add({label, value, std::string(name_of(provenance.basis)), provenance.source});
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
  return table;
}

void add_prediction(Document& document, const CurveRow& curve) {
  std::vector<PointRow> points = curve.point_rows();
  if (points.back().size >= kMiB) std::erase_if(points, [](const PointRow& point) { return point.size < kMiB; });
  const std::string title = fmt::format("Not fitted to: {} on {} ranks, {} nodes ({})", curve.name, shown(curve.ranks),
                                        shown(curve.nodes), printable(curve.source));
  document.section("", title).table(Table::of(points));
}

}  // namespace

void list_columns(Columns<CalibrationReport>& columns) {
  using Row = CalibrationReport;
  columns.add("files", [](const Row& row) { return rows_of<FileRow>(row.evidence.files); });
  columns.add("collectives", fitted_rows);
  columns.add("transfers", [](const Row& row) { return rows_of<TransferRow>(row.evidence.transfers); });
  columns.add("storage", [](const Row& row) { return rows_of<StorageRow>(row.evidence.storage); });
  columns.add("node_topologies", [](const Row& row) { return rows_of<NodeRow>(row.evidence.node_topologies); });
  columns.add("switch_topologies", [](const Row& row) { return rows_of<SwitchesRow>(row.evidence.switch_topologies); });
  columns.add("cluster", cluster_row);
  columns.add("predictions", held_out_rows);
  columns.add("warnings", [](const Row& row) { return row.evidence.warnings; });
  columns.add("notes", [](const Row& row) { return row.calibration.notes; });
}

void compose(Document& document, const CalibrationReport& report) {
  document.section().table(Table::of(fitted_rows(report)));
  document.section().say(findings_text(report.evidence));
  document.section().table(cluster_table(cluster_row(report)));
  for (const CurveRow& curve : held_out_rows(report)) add_prediction(document, curve);
  Document::Section& end = document.section();
  for (const std::string& warning : report.evidence.warnings) end.say("Warning: " + printable(warning));
  for (const std::string& note : report.calibration.notes) end.say("Note: " + printable(note));
  end.say(report.path.empty() ? "Save it with -o CLUSTER.toml."
                              : "Saved. Plan with --cluster " + printable(report.path));
}

}  // namespace caravan::calibrate
