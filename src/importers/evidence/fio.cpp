#include <algorithm>

#include "importers/evidence/benchmarks.h"
#include "importers/evidence/json_objects.h"

// fio 2 and 3, as JSON or as text. The jobs of a group run at once, so their rates add; the fastest group counts.
namespace caravan::importers {
namespace {

using cluster::StorageRates;

bool claims(std::string_view line) {
  return contains(line, "\"fio version\"") || contains(line, "): rw=") || contains(line, "Run status group ");
}

void keep_faster(std::optional<Bandwidth>& kept, double bytes_per_s) {
  if (bytes_per_s >= 1 && bytes_per_s < 1e18) kept = std::max(kept.value_or(Bandwidth()), Bandwidth(bytes_per_s));
}

double rate_of(const Field& direction) {
  if (!direction.present()) return 0;
  return direction["bw_bytes"].number(0, 1e18, 1024 * direction["bw"].number(0, 1e15, 0));
}

/// With --status-interval each report replaces the one before.
StorageRates read_report(const Field& report, std::string& failure) {
  std::map<std::int64_t, std::pair<double, double>> groups;
  for (const Field& job : report.any_of({"jobs", "client_stats"}).items()) {
    const std::string name = job["jobname"].text("");
    if (name == "All clients") continue;
    if (const double error = job["error"].number(-1e9, 1e9, 0); error != 0) {
      failure = fmt::format("{}: the job {} ended with error {}", report.source(), quote(name), error);
      continue;
    }
    auto& [read, write] = groups[job["groupid"].integer({-1, 1LL << 32}, 0)];
    read += rate_of(job["read"]);
    write += rate_of(job["write"]);
  }
  StorageRates rates;
  for (const auto& [group, sums] : groups) {
    keep_faster(rates.read, sums.first);
    keep_faster(rates.write, sums.second);
  }
  return rates;
}

/// "READ: bw=333MiB/s (349MB/s), ..." in fio 3. fio 2 prints "aggrb=129836KB/s", and its KB has 1024 bytes.
double summary_rate(std::string_view line, const LineReader& lines) {
  const bool old = contains(line, "aggrb=");
  std::string_view rest = importers::logs::after(line, old ? "aggrb=" : " bw=");
  const auto number = importers::logs::take_number(rest);
  const std::size_t end = rest.find("B/s");
  if (!number || end > 2) throw InputError("{}: the summary is cut off, or has no rate", lines.where());
  const double step = old || rest.substr(0, end).ends_with('i') ? 1024 : 1000;
  double rate = *number;
  const std::size_t power = end == 0 ? 0 : std::string_view("kmgt").find(to_lower(rest.substr(0, 1))) + 1;
  if (end > 0 && power == 0)
    throw InputError("{}: {} is no unit of fio", lines.where(), quote(rest.substr(0, end + 3)));
  for (std::size_t i = 0; i < power; ++i) rate *= step;
  return rate;
}

void read(LineReader& lines, Evidence& evidence) {
  StorageRates rates;
  bool summarised = false;
  bool json = false;
  std::string failure;
  JsonObjects reports(lines);
  while (const auto line = lines.next()) {
    json = json || contains(*line, "\"fio version\"");
    if (trim(*line).starts_with('{')) {
      rates = read_report(reports.starting_in(*line), failure);
      summarised = true;
    } else if (std::string_view error = importers::logs::after(*line, "): err=");
               importers::logs::take_number(error) > 0) {
      failure = fmt::format("{}: a job failed: {}", lines.where(), as_name(*line));
    } else if (contains(*line, "READ: ") || contains(*line, "WRITE: ")) {
      keep_faster(contains(*line, "READ: ") ? rates.read : rates.write, summary_rate(*line, lines));
      summarised = true;
    }
  }
  if (!failure.empty()) {
    add_breakdown(Layer::Storage, "fio", failure, lines, evidence);
    if (!rates.read && !rates.write) return;
  }
  if (!summarised && json) refuse_without_object(lines);
  if (!summarised) throw InputError("{}: the output is cut off before fio's summary", lines.where());
  if (!rates.read && !rates.write) throw InputError("{}: no job read or wrote anything", lines.where());
  rates.source = lines.name();
  evidence.storage.push_back(rates);
}

}  // namespace

Format fio_format() { return {"fio", claims, read}; }

}  // namespace caravan::importers
