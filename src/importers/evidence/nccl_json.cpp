#include <algorithm>
#include <cctype>
#include <set>

#include "importers/evidence/benchmarks.h"
#include "importers/evidence/json_objects.h"

// The file that nccl-tests writes with -J, as src/util.cu of that project lays it out.
namespace caravan::importers {
namespace {

using cluster::CollectiveCurve;

constexpr double kLargest = 1e15;

bool claims(std::string_view line) { return contains(line, "\"minimum_bytes\""); }

/// From "AllReduce" or "/opt/bin/all_reduce_perf"; empty if it is no collective.
std::string_view collective_in(std::string_view text) {
  std::string letters = to_lower(text.substr(text.rfind('/') + 1));
  std::erase_if(letters, [](unsigned char c) { return std::isalpha(c) == 0; });
  for (const std::string_view name : {"all_reduce", "all_gather", "reduce_scatter", "alltoallv", "alltoall",
                                      "broadcast", "sendrecv", "reduce", "gather", "scatter", "hypercube"}) {
    std::string joined(name);
    std::erase(joined, '_');
    if (contains(letters, joined)) return name;
  }
  return {};
}

std::string name_of_test(const Field& report, const Field& row) {
  const std::vector<Field> words = report["args"].items();
  for (const std::string& text : {words.empty() ? "" : words.front().text(), row["experiment_name"].text("")}) {
    if (const std::string_view name = collective_in(text); !name.empty()) return std::string(name);
  }
  throw InputError("{} names no collective, neither in args nor in experiment_name", report.source());
}

/// Each process lists only its first GPU. Under NCCL_TESTS_SPLIT, each group runs the collective by itself.
void read_ranks(const Field& config, CollectiveCurve& curve, Evidence& evidence) {
  constexpr Range kRanks{1, cluster::kMaxGpus};
  const std::int64_t each = config["nthreads"].integer(kRanks) * config["ngpus"].integer(kRanks);
  std::set<std::string> hosts;
  std::set<std::string> all_hosts;
  std::int64_t ranks = 0;
  std::int64_t all_ranks = 0;
  for (const Field& process : config["devices"].items()) {
    all_ranks += each;
    if (all_ranks > kRanks.max) throw InputError("{}: a test may have at most {} ranks", config.where(), kRanks.max);
    all_hosts.insert(process["hostname"].text());
    if (process["group"].integer({-kRanks.max, kRanks.max}, 0) != 0) continue;
    ranks += each;
    hosts.insert(process["hostname"].text());
    if (curve.device.empty()) curve.device = printable(as_name(process["device_info"].text("")));
  }
  if (ranks == 0) throw InputError("{} lists no GPU", config["devices"].where());
  curve.ranks = static_cast<int>(ranks);
  curve.nodes = static_cast<int>(hosts.size());
  for (const std::string& host : all_hosts) note_host(host, evidence);
  if (all_ranks > ranks)
    add_split_job({static_cast<int>(all_ranks), static_cast<int>(all_hosts.size()), curve.source}, evidence);
}

void read_row(const Field& row, Sweep& sweep, std::optional<double>& wrong) {
  for (const char* const half : {"out_of_place", "in_place"}) {
    if (const Field count = row[half]["nwrong"]; count.present()) wrong = wrong.value_or(0) + count.number(0, kLargest);
  }
  const Bytes size(row["size"].number(0, kLargest));
  if (size == Bytes(0)) return;
  const Field result = row.any_of({"out_of_place", "in_place"});
  sweep.add({size, Seconds(result.any_of({"time", "cpu_time"}).number(0, kLargest) * 1e-6),
             Bandwidth(result["bus_bw"].number(0, kLargest) * 1e9)});
}

CollectiveCurve read_report(const Field& report) {
  const std::vector<Field> rows = report["results"].items();
  Sweep sweep;
  std::optional<double> wrong;
  for (const Field& row : rows) read_row(row, sweep, wrong);
  if (sweep.empty()) throw InputError("{} holds no result of nccl-tests", report.source());
  if (const double failures = report["out_of_bounds"]["count"].number(0, kLargest, 0); failures > 0)
    wrong = std::max(failures, wrong.value_or(0));
  CollectiveCurve curve{.name = name_of_test(report, rows.front()), .points = sweep.points()};
  if (wrong) curve.wrong_values = static_cast<std::int64_t>(std::min(*wrong, 1e18));
  return curve;
}

void read(LineReader& lines, Evidence& evidence) {
  bool found = false;
  for (JsonObjects reports(lines); const auto report = reports.next(); found = true) {
    CollectiveCurve curve = read_report(*report);
    curve.source = lines.name();
    read_ranks((*report)["config"], curve, evidence);
    if ((*report)["out_of_bounds"].present()) {
      add_curve(std::move(curve), evidence.collectives, lines, evidence);
      continue;
    }
    std::string detail = fmt::format("{}: the test ends without its summary, so it broke off", lines.where());
    for (const Field& error : (*report)["errors"].items()) {
      if (!error.text().empty()) detail += ": " + as_name(error.text());
    }
    add_breakdown(Layer::Network, curve.name, std::move(detail), lines, evidence);
  }
  if (!found) refuse_without_object(lines);
}

}  // namespace

Format nccl_json_format() { return {"nccl-tests -J", claims, read}; }

}  // namespace caravan::importers
