#include "probe/report.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/text.h"
#include "cluster/cluster_file.h"
#include "cluster/provenance.h"

namespace caravan::probe {
namespace {

using cluster::CollectiveCurve;
using cluster::Survey;

/// A part of the result as a row of this report. Other reports have other columns for the same parts.
template <typename Part>
struct Row : Part {
  /// For the names of its hosts.
  const Survey* survey = nullptr;

  const std::string& host(int index) const { return survey->hosts.at(static_cast<std::size_t>(index)); }
};

template <typename Part>
std::vector<Row<Part>> rows_of(const std::vector<Part>& parts, const Survey* survey = nullptr) {
  std::vector<Row<Part>> rows;
  rows.reserve(parts.size());
  for (const Part& part : parts) rows.push_back({part, survey});
  return rows;
}

void list_columns(Columns<Row<Survey::Gemm>>& columns) {
  columns.add("m", [](const Survey::Gemm& gemm) { return gemm.shape.m; });
  columns.add("n", [](const Survey::Gemm& gemm) { return gemm.shape.n; });
  columns.add("k", [](const Survey::Gemm& gemm) { return gemm.shape.k; });
  columns.add("flops_per_s", &Survey::Gemm::rate);
}

void list_columns(Columns<Row<Survey::Attention>>& columns) {
  columns.add("seq", &Survey::Attention::seq);
  columns.add("flops_per_s", &Survey::Attention::rate);
}

void list_columns(Columns<Row<cluster::Link>>& columns) {
  columns.add("name", &cluster::Link::name);
  columns.add("bytes_per_s", &cluster::Link::bandwidth);
  columns.add("efficiency", &cluster::Link::efficiency);
  columns.add("latency_s", &cluster::Link::latency);
}

void list_columns(Columns<Row<Survey::Member>>& columns) {
  columns.add("host", [](const Row<Survey::Member>& rank) { return rank.host(rank.node); });
  columns.add("gemm_flops_per_s", &Survey::Member::gemm);
  columns.add("memory_bytes_per_s", &Survey::Member::memory);
}

void list_columns(Columns<Row<Survey::Pair>>& columns) {
  columns.add("from", "From", [](const Row<Survey::Pair>& pair) { return pair.host(pair.from); });
  columns.add("to", "To", [](const Row<Survey::Pair>& pair) { return pair.host(pair.to); });
  columns.add("bytes_per_s", "Bandwidth", &Survey::Pair::bandwidth);
  columns.add("latency_s", "Latency", &Survey::Pair::latency);
}

void list_columns(Columns<Row<CollectiveCurve::Point>>& columns) {
  columns.add("size_bytes", &CollectiveCurve::Point::size);
  columns.add("time_s", &CollectiveCurve::Point::time);
  columns.add("bus_bytes_per_s", &CollectiveCurve::Point::bus);
}

void list_columns(Columns<Row<CollectiveCurve>>& columns) {
  columns.add("name", &CollectiveCurve::name);
  columns.add("level", &CollectiveCurve::source);
  columns.add("ranks", &CollectiveCurve::ranks);
  columns.add("nodes", &CollectiveCurve::nodes);
  columns.add("peak_bus_bytes_per_s", [](const CollectiveCurve& curve) {
    Bandwidth peak;
    for (const CollectiveCurve::Point& point : curve.points) peak = std::max(peak, point.bus);
    return peak;
  });
  columns.add("wrong_values", &CollectiveCurve::wrong_values);
  columns.add("points", [](const CollectiveCurve& curve) { return rows_of(curve.points); });
}

using StorageRow = Row<cluster::StorageRates>;

void list_columns(Columns<StorageRow>& columns) {
  columns.add("folder", &StorageRow::source);
  columns.add("read_bytes_per_s", "Streaming read", &StorageRow::read);
  columns.add("write_bytes_per_s", "Checkpoint write, with fsync", &StorageRow::write);
  columns.add("small_files_per_s", "Small files read a second", &StorageRow::small_files_per_s)
      .format([](double files) { return short_count(files); });
}

/// A few shapes, on the device's fitted curve.
std::vector<Survey::Gemm> fitted_gemms(const Result& result) {
  constexpr std::array<cluster::GemmShape, 4> kShapes{
      {{16, 512, 512}, {64, 512, 512}, {256, 512, 512}, {2048, 2048, 2048}}};
  std::vector<Survey::Gemm> gemms;
  gemms.reserve(kShapes.size());
  for (const cluster::GemmShape& shape : kShapes)
    gemms.push_back({shape, shape.flops() / result.cluster.accelerator.gemm_time(shape, result.precision)});
  return gemms;
}

FlopRate attention_rate(const Result& result) {
  const cluster::Accelerator& device = result.cluster.accelerator;
  return device.peak.at(result.precision) * device.attention.efficiency;
}

std::string label(const cluster::GemmShape& shape) {
  return fmt::format("GEMM {} x {} x {}", shape.m, shape.n, shape.k);
}

Document::Section& add_table(Document& document, const std::string& title, Table table) {
  return document.section("", title + ':').gap().table(std::move(table));
}

void add_device(Document& document, const Result& result) {
  const cluster::Accelerator& device = result.cluster.accelerator;
  Table table({"<", "", "<"});
  for (const auto& [shape, rate] : fitted_gemms(result))
    table.add({label(shape), to_string(rate), "on the fitted curve"});
  table.add({"Attention", to_string(attention_rate(result)), "on long sequences"});
  table.add({"Memory", to_string(device.memory_bandwidth), to_string(device.memory)});
  for (const cluster::Link& link : result.cluster.links) {
    const std::string reach =
        link.efficiency < 1 ? fmt::format("; collectives reach {}", percent(link.efficiency, 0)) : "";
    table.add({fmt::format("Link: {}", link.name), to_string(link.bandwidth),
               fmt::format("{} a message{}", to_string(link.latency), reach)});
  }
  add_table(document,
            fmt::format("{} of {}. Measured in {}, for each rank while all work", counted(result.cluster.gpus, "rank"),
                        device.name, name_of(result.precision)),
            table);
}

void add_shapes(Document& document, const Survey& survey) {
  Table table({"<", ""});
  for (const auto& [shape, rate] : survey.gemms) table.add({label(shape), to_string(rate)});
  for (const auto& [seq, rate] : survey.attention)
    table.add({fmt::format("Attention, {} tokens", seq), to_string(rate)});
  add_table(document, "By shape, the median rank's best call", table);
}

void add_ranks(Document& document, const Survey& survey) {
  Table table({"<", "Fastest", "Median", "Slowest", "<"});
  const auto add = [&](const char* name, auto Survey::Member::*figure) {
    std::vector<int> ranks(survey.members.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    const auto of = [&](int rank) { return survey.members[rank].*figure; };
    std::ranges::sort(ranks, {}, of);
    table.add({name, to_string(of(ranks.back())), to_string(of(ranks[ranks.size() / 2])), to_string(of(ranks.front())),
               fmt::format("rank {} on {}", ranks.front(), survey.hosts[survey.members[ranks.front()].node])});
  };
  add("GEMM", &Survey::Member::gemm);
  add("Memory", &Survey::Member::memory);
  add_table(document, "By rank, at its best", table);
}

void add_pairs(Document& document, const Survey& survey) {
  constexpr std::size_t kShown = 12;
  std::vector<Row<Survey::Pair>> pairs = rows_of(survey.pairs, &survey);
  std::ranges::stable_sort(pairs, {}, &Survey::Pair::bandwidth);
  const Bandwidth median = pairs[pairs.size() / 2].bandwidth;
  pairs.resize(std::min(kShown, pairs.size()));
  std::vector<std::string> shares;
  shares.reserve(pairs.size());
  for (const Survey::Pair& pair : pairs) shares.push_back(percent(pair.bandwidth / median, 0));
  Document::Section& section = add_table(
      document,
      fmt::format("Between {}, slowest first; the median is {}", counted(std::ssize(survey.hosts), "node"),
                  to_string(median)),
      Table::of(pairs).add_column("Of the median", shares).lead_with({"From", "To", "Bandwidth", "Of the median"}));
  if (survey.pairs.size() > kShown)
    section.say(fmt::format("and {} more, which --json lists", survey.pairs.size() - kShown));
  if (survey.oversubscription) {
    section.gap().say(fmt::format("Oversubscription: {:.2f} to 1, while half of the nodes send to the others",
                                  *survey.oversubscription));
  }
}

/// The curves of one level, which share their sizes.
void add_level(Document& document, const std::vector<CollectiveCurve>& curves) {
  const CollectiveCurve& longest = *std::ranges::max_element(curves, {}, [](auto& c) { return c.points.size(); });
  Table table({"Size"});
  for (const CollectiveCurve::Point& point : longest.points) table.add({to_string(point.size)});
  std::vector<std::string> faults;
  for (const CollectiveCurve& curve : curves) {
    std::vector<std::string> times(longest.points.size());
    std::vector<std::string> rates(longest.points.size());
    for (std::size_t i = 0; i < curve.points.size(); ++i) {
      times[i] = to_string(curve.points[i].time);
      rates[i] = to_string(curve.points[i].bus);
    }
    table.add_column(curve.name, times).add_column("bus", rates);
    if (curve.wrong_values > 0)
      faults.push_back(fmt::format("{}: {} arrived wrong", curve.name, counted(*curve.wrong_values, "value")));
  }
  const std::string title =
      fmt::format("Collectives among {} on {}", counted(longest.ranks, "rank"), counted(longest.nodes, "node"));
  add_table(document, title, table).list(faults, "");
}

void add_storage(Document& document, const cluster::StorageRates& storage) {
  Table table({"<", ""});
  for (const auto& [name, rate] : facts_of(StorageRow{storage})) table.add({name, rate});
  add_table(document, fmt::format("Storage under {}, for all ranks together", printable(storage.source)), table);
}

}  // namespace

void list_columns(Columns<Result>& columns) {
  columns.add("ranks", [](const Result& it) { return it.cluster.gpus; });
  columns.add("device", [](const Result& it) { return it.cluster.accelerator.name; });
  columns.add("precision", &Result::precision);
  columns.add("gemm", [](const Result& it) { return rows_of(fitted_gemms(it)); });
  columns.add("attention_flops_per_s", attention_rate);
  columns.add("memory_bytes", [](const Result& it) { return it.cluster.accelerator.memory; });
  columns.add("memory_bytes_per_s", [](const Result& it) { return it.cluster.accelerator.memory_bandwidth; });
  columns.add("links", [](const Result& it) { return rows_of(it.cluster.links); });
  columns.add("hosts", [](const Result& it) { return it.survey.hosts; });
  columns.add("gemm_by_shape", [](const Result& it) { return rows_of(it.survey.gemms); });
  columns.add("attention_by_seq", [](const Result& it) { return rows_of(it.survey.attention); });
  columns.add("by_rank", [](const Result& it) { return rows_of(it.survey.members, &it.survey); });
  columns.add("pairs", [](const Result& it) { return rows_of(it.survey.pairs, &it.survey); });
  columns.add("oversubscription", [](const Result& it) { return it.survey.oversubscription; });
  columns.add("collectives", [](const Result& it) { return rows_of(it.survey.collectives); });
  columns.add("storage", [](const Result& it) {
    return it.survey.storage ? std::optional(StorageRow{*it.survey.storage}) : std::nullopt;
  });
  columns.add("cached", &Result::cached);
}

void compose(Document& document, const Result& result) {
  const Survey& survey = result.survey;
  add_device(document, result);
  if (!survey.gemms.empty()) add_shapes(document, survey);
  if (survey.members.size() > 1) add_ranks(document, survey);
  if (!survey.pairs.empty()) add_pairs(document, survey);
  const std::vector<CollectiveCurve>& curves = survey.collectives;
  for (auto first = curves.begin(); first != curves.end();) {
    const auto last = std::find_if(first, curves.end(), [&](auto& curve) { return curve.source != first->source; });
    add_level(document, {first, last});
    first = last;
  }
  if (survey.storage) add_storage(document, *survey.storage);
}

std::string to_cluster_file(const Result& result) {
  const cluster::Cluster& cluster = result.cluster;
  const bool on_cpu = cluster.accelerator.kind == cluster::DeviceKind::Cpu;
  cluster::Provenances provenances;
  // What is not marked here is marked as assumed.
  const auto mark = [&](std::string_view table, std::initializer_list<std::string_view> keys,
                        const cluster::Provenance& provenance = {cluster::Basis::Measured, "probe"}) {
    for (const std::string_view key : keys) provenances[fmt::format("{}{}", table, key)] = provenance;
  };
  const cluster::Provenance listed{cluster::Basis::Nominal, "the system"};
  mark("", {"gpus", "gpus_per_node", "storage_bandwidth"});
  mark("accelerator.", {"name", "kind", "memory"}, listed);
  mark("accelerator.", {"memory_bandwidth", "memory_efficiency", "launch", "backed", "gemm.efficiency", "gemm.edge",
                        "gemm.depth", "attention.efficiency"});
  mark("accelerator.peak.", {name_of(result.precision)});
  if (on_cpu) mark("accelerator.", {"runtime_overhead", "attention.half_length"});
  if (!on_cpu) mark("", {"host_memory"}, listed);
  for (const cluster::Link& link : cluster.links) {
    const std::string table = fmt::format("links.{}.", link.name);
    mark(table, {"kind", "span", "bandwidth", "efficiency", "latency"});
    if (on_cpu) mark(table, {"gap", "busy"});
  }
  return "# Measured by caravan probe.\n" + with_provenance(to_toml(cluster), provenances);
}

}  // namespace caravan::probe
