#include "probe/probe_report.h"

#include <algorithm>
#include <numeric>

#include "base/names.h"
#include "base/report/table.h"
#include "base/text.h"

namespace caravan::probe {
namespace {

using cluster::CollectiveCurve;
using cluster::Precision;
using cluster::Survey;

constexpr cluster::GemmShape kShownShapes[] = {{16, 512, 512}, {64, 512, 512}, {256, 512, 512}, {2048, 2048, 2048}};

FlopRate gemm_rate(const cluster::Accelerator& device, const cluster::GemmShape& shape, Precision precision) {
  return shape.flops() / device.gemm_time(shape, precision);
}

FlopRate attention_rate(const cluster::Accelerator& device, Precision precision) {
  return device.peak.at(precision) * device.attention.efficiency;
}

std::string label(const cluster::GemmShape& shape) {
  return fmt::format("GEMM {} x {} x {}", shape.m, shape.n, shape.k);
}

std::string section(std::string_view title, const Table& table) {
  return fmt::format("\n{}:\n\n{}", title, table.render());
}

std::string cluster_text(const cluster::Cluster& cluster, Precision precision) {
  const cluster::Accelerator& device = cluster.accelerator;
  Table table({"<", "", "<"});
  for (const cluster::GemmShape& shape : kShownShapes) {
    table.add({label(shape), to_string(gemm_rate(device, shape, precision)), "on the fitted curve"});
  }
  table.add({"Attention", to_string(attention_rate(device, precision)), "on long sequences"});
  table.add({"Memory", to_string(device.memory_bandwidth), to_string(device.memory)});
  for (const cluster::Link& link : cluster.links) {
    const std::string reach =
        link.efficiency < 1 ? fmt::format("; collectives reach {}", percent(link.efficiency, 0)) : "";
    table.add({fmt::format("Link: {}", link.name), to_string(link.bandwidth),
               fmt::format("{} a message{}", to_string(link.latency), reach)});
  }
  return fmt::format("{} of {}. Measured in {}, for each rank while all work:\n\n{}", counted(cluster.gpus, "rank"),
                     device.name, name_of(precision), table.render());
}

std::string shapes_text(const Survey& survey) {
  if (survey.gemms.empty()) return "";
  Table table({"<", ""});
  for (const auto& [shape, rate] : survey.gemms) table.add({label(shape), to_string(rate)});
  for (const auto& [seq, rate] : survey.attention)
    table.add({fmt::format("Attention, {} tokens", seq), to_string(rate)});
  return section("By shape, the median rank's best call", table);
}

std::string members_text(const Survey& survey) {
  if (survey.members.size() < 2) return "";
  Table table({"<", "Fastest", "Median", "Slowest", "<"});
  const auto add = [&](const char* name, auto Survey::Member::*figure) {
    std::vector<int> ranks(survey.members.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    const auto of = [&](int rank) { return survey.members[rank].*figure; };
    std::ranges::sort(ranks, {}, of);
    table.add(
        {name, to_string(of(ranks.back())), to_string(of(ranks[ranks.size() / 2])), to_string(of(ranks.front())),
         fmt::format("rank {} on {}", ranks.front(), printable(survey.hosts[survey.members[ranks.front()].node]))});
  };
  add("GEMM", &Survey::Member::gemm);
  add("Memory", &Survey::Member::memory);
  return section("By rank, at its best", table);
}

std::string pairs_text(const Survey& survey) {
  if (survey.pairs.empty()) return "";
  constexpr std::size_t kShown = 12;
  std::vector<Survey::Pair> pairs = survey.pairs;
  std::ranges::stable_sort(pairs, {}, &Survey::Pair::bandwidth);
  const Bandwidth median = pairs[pairs.size() / 2].bandwidth;
  Table table({"<From", "<To", "Bandwidth", "Of the median", "Latency"});
  for (std::size_t i = 0; i < std::min(kShown, pairs.size()); ++i) {
    const auto& [from, to, bandwidth, latency] = pairs[i];
    table.add({printable(survey.hosts[from]), printable(survey.hosts[to]), to_string(bandwidth),
               percent(bandwidth / median, 0), to_string(latency)});
  }
  std::string text = section(fmt::format("Between {}, slowest first; the median is {}",
                                         counted(std::ssize(survey.hosts), "node"), to_string(median)),
                             table);
  if (pairs.size() > kShown) text += fmt::format("and {} more, which --json lists\n", pairs.size() - kShown);
  if (survey.oversubscription) {
    text += fmt::format("\nOversubscription: {:.2f} to 1, while half of the nodes send to the others\n",
                        *survey.oversubscription);
  }
  return text;
}

/// The curves of one level, which share their sizes.
std::string level_text(const std::vector<CollectiveCurve>& curves) {
  const CollectiveCurve& longest = *std::ranges::max_element(curves, {}, [](auto& c) { return c.points.size(); });
  Table table({"Size"});
  for (const CollectiveCurve::Point& point : longest.points) table.add({to_string(point.size)});
  std::string faults;
  for (const CollectiveCurve& curve : curves) {
    std::vector<std::string> times(longest.points.size());
    std::vector<std::string> rates(longest.points.size());
    for (std::size_t i = 0; i < curve.points.size(); ++i) {
      times[i] = to_string(curve.points[i].time);
      rates[i] = to_string(curve.points[i].bus);
    }
    table.add_column(curve.name, times);
    table.add_column("bus", rates);
    if (curve.wrong_values > 0)
      faults += fmt::format("{}: {} arrived wrong\n", curve.name, counted(*curve.wrong_values, "value"));
  }
  const std::string title =
      fmt::format("Collectives among {} on {}", counted(longest.ranks, "rank"), counted(longest.nodes, "node"));
  return section(title, table) + faults;
}

std::string collectives_text(const std::vector<CollectiveCurve>& curves) {
  std::string text;
  for (auto first = curves.begin(); first != curves.end();) {
    const auto last = std::find_if(first, curves.end(), [&](auto& curve) { return curve.source != first->source; });
    text += level_text({first, last});
    first = last;
  }
  return text;
}

std::string storage_text(const std::optional<cluster::StorageRates>& storage) {
  if (!storage) return "";
  Table table({"<", ""});
  if (storage->read) table.add({"Streaming read", to_string(*storage->read)});
  if (storage->write) table.add({"Checkpoint write, with fsync", to_string(*storage->write)});
  if (storage->small_files_per_s) table.add({"Small files read a second", short_count(*storage->small_files_per_s)});
  return section(fmt::format("Storage under {}, for all ranks together", printable(storage->source)), table);
}

template <typename Items, typename Convert>
Json list_of(const Items& items, Convert convert) {
  Json list = Json::list();
  for (const auto& item : items) list.push(convert(item));
  return list;
}

Json gemm_json(const Survey::Gemm& gemm) {
  return Json::object({{"m", gemm.shape.m}, {"n", gemm.shape.n}, {"k", gemm.shape.k}, {"flops_per_s", gemm.rate}});
}

Json curve_json(const CollectiveCurve& curve) {
  Bandwidth peak;
  Json points = Json::list();
  for (const auto& [size, time, bus] : curve.points) {
    points.push(Json::object({{"size_bytes", size}, {"time_s", time}, {"bus_bytes_per_s", bus}}));
    peak = std::max(peak, bus);
  }
  return Json::object({{"name", curve.name},
                       {"level", curve.source},
                       {"ranks", curve.ranks},
                       {"nodes", curve.nodes},
                       {"peak_bus_bytes_per_s", peak},
                       {"wrong_values", curve.wrong_values},
                       {"points", points}});
}

Json storage_json(const cluster::StorageRates& storage) {
  return Json::object({{"folder", storage.source},
                       {"read_bytes_per_s", storage.read},
                       {"write_bytes_per_s", storage.write},
                       {"small_files_per_s", storage.small_files_per_s}});
}

}  // namespace

std::string probe_text(const cluster::Cluster& cluster, const Survey& survey, Precision precision) {
  return join({cluster_text(cluster, precision), shapes_text(survey), members_text(survey), pairs_text(survey),
               collectives_text(survey.collectives), storage_text(survey.storage)},
              "");
}

Json probe_json(const cluster::Cluster& cluster, const Survey& survey, Precision precision) {
  const cluster::Accelerator& device = cluster.accelerator;
  const auto fitted = [&](const cluster::GemmShape& shape) {
    return gemm_json({shape, gemm_rate(device, shape, precision)});
  };
  const auto link = [](const cluster::Link& it) {
    return Json::object(
        {{"name", it.name}, {"bytes_per_s", it.bandwidth}, {"efficiency", it.efficiency}, {"latency_s", it.latency}});
  };
  const auto attention = [](const Survey::Attention& it) {
    return Json::object({{"seq", it.seq}, {"flops_per_s", it.rate}});
  };
  const auto member = [&](const Survey::Member& it) {
    return Json::object(
        {{"host", survey.hosts[it.node]}, {"gemm_flops_per_s", it.gemm}, {"memory_bytes_per_s", it.memory}});
  };
  const auto pair = [&](const Survey::Pair& it) {
    return Json::object({{"from", survey.hosts[it.from]},
                         {"to", survey.hosts[it.to]},
                         {"bytes_per_s", it.bandwidth},
                         {"latency_s", it.latency}});
  };
  return Json::object({{"ranks", cluster.gpus},
                       {"device", device.name},
                       {"precision", name_of(precision)},
                       {"gemm", list_of(kShownShapes, fitted)},
                       {"attention_flops_per_s", attention_rate(device, precision)},
                       {"memory_bytes", device.memory},
                       {"memory_bytes_per_s", device.memory_bandwidth},
                       {"links", list_of(cluster.links, link)},
                       {"hosts", survey.hosts},
                       {"gemm_by_shape", list_of(survey.gemms, gemm_json)},
                       {"attention_by_seq", list_of(survey.attention, attention)},
                       {"by_rank", list_of(survey.members, member)},
                       {"pairs", list_of(survey.pairs, pair)},
                       {"oversubscription", survey.oversubscription},
                       {"collectives", list_of(survey.collectives, curve_json)},
                       {"storage", survey.storage ? storage_json(*survey.storage) : Json()}});
}

}  // namespace caravan::probe
