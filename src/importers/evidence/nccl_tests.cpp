#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/benchmarks.h"
#include "importers/evidence/json_objects.h"
#include "importers/evidence/nccl_table.h"

namespace caravan::importers {
namespace {

using cluster::CollectiveCurve;

// The printed tables.

constexpr std::size_t kMostUnfinished = 100;

bool is_header(std::string_view line) { return contains(line, " algbw ") && contains(line, " busbw"); }

bool claims_table(std::string_view line) {
  return contains(line, "# nThread") || contains(line, "# Collective test starting") ||
         contains(line, "# Using devices") || contains(line, "# nccl-tests version") ||
         contains(line, "rccl-tests: Version") || is_header(line) || contains(line, "Test NCCL failure") ||
         contains(line, "Test CUDA failure") || contains(line, "Test HIP failure");
}

/// The library's messages, "host:12:34 [0] NCCL INFO ...", may start in the middle of a row.
Words words_before_message(std::string_view line) {
  const std::size_t message = line.find("] NCCL ");
  if (message == std::string_view::npos) return untagged_words(line);
  const std::size_t host_end = line.rfind(" [", message);
  if (host_end == std::string_view::npos || host_end == 0) return {};
  const std::size_t host = line.rfind(' ', host_end - 1);
  if (host == std::string_view::npos) return {};
  // The host's name runs into the last value, which is then lost; the word stays to hold that value's column.
  Words words = untagged_words(line.substr(0, host_end));
  if (words.size() < 4) words.clear();
  return words;
}

struct Test {
  /// Its own word for the collective, in new versions.
  std::string name;
  bool announced = false;
  int summaries = 0;
  /// The sweep goes on at least to this size.
  Bytes reach;
  std::optional<NcclColumns> columns;
  NcclRanks ranks;

  Sweep fastest;
  /// Where several copies print into one table, a sound node must not hide a slow one.
  Sweep slowest{Sweep::Keep::Slowest};
  std::optional<NcclRow> largest;
  std::optional<double> wrong;
  /// With its line.
  std::string error;

  bool started() const { return announced || columns || !ranks.empty() || !name.empty(); }
  /// Until then, another banner may be that of a copy which runs beside it.
  bool past_banner() const { return largest || summaries > 0 || !error.empty(); }
  bool stops_short() const { return largest && largest->size() <= reach; }
};

class Reader {
 public:
  Reader(LineReader& lines, Evidence& evidence) : lines_(&lines), evidence_(&evidence) {}

  void read() {
    bool cut = false;
    while (const auto line = lines_->next()) cut = !read_line(*line) && lines_->unterminated();
    if (test_.summaries == 0 && test_.error.empty() && (test_.started() || tests_ == 0)) {
      if (cut || row_) throw InputError("{}: the log is cut off in the middle of a line", lines_->where());
      if (!test_.largest) throw InputError("{}: the log is cut off before the test's first result", lines_->where());
      if (test_.stops_short()) {
        throw InputError("{}: the log is cut off at {}, before the test's largest size", lines_->where(),
                         to_string(test_.largest->size()));
      }
    }
    finish_test();
    if (tests_ == 0) throw InputError("{}: the log ends without a result", lines_->where());
    report_silent_deaths();
  }

 private:
  /// Whether the line ended a row.
  bool read_line(std::string_view line) {
    // Slurm also cancels a job whose tests are over.
    const bool cancelled = test_.summaries == 0 && contains(line, " CANCELLED AT ");
    if (cancelled || reports_crash(line)) {
      if (test_.error.empty()) test_.error = fmt::format("{}: the test died: {}", lines_->where(), as_name(line));
      return false;
    }
    const Words words = words_before_message(line);
    if (auto row = NcclRow::start(words, test_.columns.value_or(NcclColumns()))) {
      finish_row();
      row_ = std::move(row);
    } else if (contains(line, "#") || contains(line, "Out of bounds") || contains(line, "_perf")) {
      read_remark(line, words);
    } else if (row_) {
      row_->resume(words);
    }
    if (!row_ || !row_->complete()) return false;
    finish_row();
    return true;
  }

  void read_remark(std::string_view line, const Words& words) {
    if (contains(line, "Collective test starting")) {
      const std::string_view program = word_after(words, "starting:");
      std::string name = printable(as_name(program.substr(0, program.rfind("_perf"))));
      if (test_.past_banner() || row_ || name != test_.name) finish_test();
      test_.name = std::move(name);
      ++titles_;
    } else if (contains(line, "nThread")) {
      if (test_.past_banner() || row_) finish_test();
      test_.announced = true;
      read_reach(words);
      ++announcements_;
    } else if (contains(line, "Reducing maxBytes")) {
      test_.reach = std::min(test_.reach, Bytes(as_number(word_after(words, "to")).value_or(0) / step_));
    } else if (contains(line, " Rank ") && contains(line, " device ")) {
      if (test_.columns && test_.past_banner()) finish_test();
      test_.ranks.add(line, words, *lines_);
      note_host(word_after(words, "on"), *evidence_);
    } else if (is_header(line)) {
      if (test_.summaries > 0) finish_test();
      test_.columns = read_nccl_header(words);
    } else if (contains(line, "Out of bounds values")) {
      finish_row();
      const double failures = as_number(word_after(words, ":")).value_or(0);
      if (failures > 0) test_.wrong = std::max(failures, test_.wrong.value_or(0));
      ++test_.summaries;
      ++endings_;
    } else if (contains(line, "Avg bus bandwidth") && contains(line, "FAILED")) {
      test_.error = fmt::format("{}: the test missed its own NCCL_TESTS_MIN_BW: {}", lines_->where(), as_name(line));
    } else if (contains(line, "_perf") && !contains(line, "concluded")) {
      next_command_ = line;
    }
  }

  void read_reach(const Words& words) {
    const std::string_view step = word_after(words, "step:");
    const double most = as_number(word_after(words, "maxBytes")).value_or(0);
    const double amount = as_number(step.substr(0, step.find('('))).value_or(most);
    step_ = contains(step, "factor") ? std::max(amount, 2.0) : 2;
    test_.reach = Bytes(contains(step, "factor") ? most / step_ : (most - amount) / 2);
  }

  void finish_row() {
    if (!row_) return;
    if (const auto point = row_->point()) {
      if (!test_.largest) command_ = std::exchange(next_command_, {});
      test_.fastest.add(*point);
      test_.slowest.add(*point);
      if (const auto wrong = row_->wrong_values()) test_.wrong = test_.wrong.value_or(0) + *wrong;
      if (!test_.largest || row_->size() > test_.largest->size()) test_.largest = row_;
    } else if (row_->size() > Bytes(0)) {
      warn(fmt::format("the row for {} has no time", to_string(row_->size())));
    }
    row_.reset();
  }

  void finish_test() {
    finish_row();
    const bool has_result = test_.largest && !test_.fastest.empty();
    const bool whole = has_result && (test_.summaries > 0 || !test_.stops_short());
    if (!test_.error.empty()) {
      add_breakdown(Layer::Network, name_of_test(), test_.error, *lines_, *evidence_);
      // The error accounts for every copy that has no summary.
      endings_ += std::max(std::max(test_.ranks.copies(), test_.started() ? 1 : 0) - test_.summaries, 0);
      ++tests_;
    } else if (!whole && test_.started() && unfinished_.size() < kMostUnfinished) {
      const std::string how =
          has_result ? fmt::format("broke off at {}", to_string(test_.largest->size())) : "has no result";
      unfinished_.emplace_back(name_of_test(), fmt::format("{}: the test before this line {}", lines_->where(), how));
    }
    if (whole && (test_.summaries > 0 || test_.error.empty())) keep_result(*test_.largest);
    test_ = {};
  }

  void keep_result(const NcclRow& largest) {
    if (test_.summaries == 0) {
      warn("the test ends without its summary, so the log may be cut off");
      ++endings_;
    }
    if (const auto job = test_.ranks.split_job(lines_->name())) add_split_job(*job, *evidence_);
    last_name_ = name_of_test();
    add_curve(curve(largest), evidence_->collectives, *lines_, *evidence_);
    ++tests_;
  }

  /// A test that is followed by another's banner may have died, or may go on beside it. Only the count of summaries
  /// tells which.
  void report_silent_deaths() {
    const std::int64_t missing = std::max(titles_, announcements_) - endings_;
    if (missing <= 0) return;
    if (unfinished_.empty()) {
      unfinished_.emplace_back(last_name_,
                               fmt::format("{}: {} started and never ended", lines_->name(), counted(missing, "test")));
    }
    for (auto& [name, detail] : unfinished_)
      add_breakdown(Layer::Network, std::move(name), std::move(detail), *lines_, *evidence_);
  }

  std::string name_of_test() {
    if (!test_.name.empty()) return test_.name;
    return std::string(test_.largest ? infer_name(test_.largest->collectives(test_.ranks.ranks())) : "nccl_tests");
  }

  cluster::CollectiveCurve curve(const NcclRow& row) {
    const int copies = std::max(test_.ranks.copies(), test_.summaries);
    cluster::CollectiveCurve curve{.name = name_of_test(),
                                   .ranks = test_.ranks.ranks(),
                                   .nodes = test_.ranks.nodes(),
                                   .device = test_.ranks.device(),
                                   .points = (copies > 1 ? test_.slowest : test_.fastest).points(),
                                   .source = lines_->name()};
    if (test_.wrong) curve.wrong_values = static_cast<std::int64_t>(std::clamp(*test_.wrong, 0.0, 1e18));
    if (curve.nodes == 0) {
      warn("the list of ranks is not whole, so the test's nodes are unknown");
    } else if (copies > 1) {
      warn(
          fmt::format("these are {} separate runs of {} each, of which the slowest counts; the network between them "
                      "was not tested. For one run across them, build nccl-tests with MPI=1 and the launcher's MPI",
                      copies, counted(curve.ranks, "rank")));
    }
    // The ratio is 2 (n - 1) / n, which two decimals settle only for a few fast ranks.
    if (curve.ranks == 0 && curve.name == "all_reduce" && row.bus_ratio() > 0.99 && row.bus_ratio() < 1.97)
      curve.ranks = static_cast<int>(std::lround(2 / (2 - row.bus_ratio())));
    return curve;
  }

  /// Where the table leaves a doubt, an echoed command or the file's name may settle it.
  std::string_view infer_name(const std::vector<std::string_view>& candidates) {
    if (candidates.size() == 1) return candidates.front();
    const auto letters = [](std::string_view text) {
      std::string lower = to_lower(text);
      std::erase_if(lower, [](char c) { return c == '_' || c == '-'; });
      return lower;
    };
    const std::string& path = lines_->name();
    for (const std::string& hint : {letters(command_), letters(path.substr(path.rfind('/') + 1))}) {
      for (const std::string_view name : candidates) {
        if (contains(hint, letters(name))) return name;
      }
    }
    add_warning(fmt::format("{}: {} and {} print the same table; it is taken for {}. If it is not, put {} in the "
                            "file's name",
                            path, candidates[0], candidates[1], candidates[0], candidates[1]),
                *evidence_);
    return candidates.front();
  }

  void warn(std::string_view text) { add_warning(fmt::format("{}: {}", lines_->where(), text), *evidence_); }

  LineReader* lines_;
  Evidence* evidence_;
  Test test_;
  std::optional<NcclRow> row_;
  double step_ = 2;
  std::string command_;
  std::string next_command_;
  /// With a result or an error.
  std::int64_t tests_ = 0;
  // Old versions print no title.
  std::int64_t titles_ = 0;
  std::int64_t announcements_ = 0;
  std::int64_t endings_ = 0;
  /// The name and the fate of each test that stopped early without an error.
  std::vector<std::pair<std::string, std::string>> unfinished_;
  std::string last_name_;
};

// The file that nccl-tests writes with -J, as src/util.cu of that project lays it out.

constexpr double kLargest = 1e15;

bool claims_json(std::string_view line) { return contains(line, "\"minimum_bytes\""); }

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

void read_json(LineReader& lines, Evidence& evidence) {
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

Format nccl_tests_format() {
  return {"nccl-tests", claims_table, [](LineReader& lines, Evidence& evidence) { Reader(lines, evidence).read(); }};
}

Format nccl_json_format() { return {"nccl-tests -J", claims_json, read_json}; }

}  // namespace caravan::importers
