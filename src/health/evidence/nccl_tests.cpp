#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "health/evidence/nccl_row.h"

namespace caravan::health {
namespace {

bool is_header(std::string_view line) { return contains(line, " algbw ") && contains(line, " busbw"); }

bool claims(std::string_view line) {
  return contains(line, "# nThread") || contains(line, "# Collective test starting") ||
         contains(line, "# Using devices") || contains(line, "# nccl-tests version") ||
         contains(line, "rccl-tests: Version") || is_header(line);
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
  bool concluded = false;
  /// The sweep goes on at least to this size.
  Bytes reach;
  std::optional<NcclColumns> columns;

  int listed_ranks = 0;
  int last_rank = -1;
  bool split = false;
  std::set<std::string, std::less<>> hosts;
  std::string device;

  Sweep sweep;
  std::optional<NcclRow> largest;
  std::optional<double> wrong;
};

class Reader {
 public:
  Reader(LineReader& lines, Evidence& evidence) : lines_(&lines), evidence_(&evidence) {}

  void read() {
    bool cut = false;
    while (const auto line = lines_->next()) cut = !read_line(*line) && lines_->unterminated();
    const bool started = test_.announced || test_.columns || test_.listed_ranks > 0 || !test_.name.empty();
    if (!test_.concluded && (started || tests_ == 0)) {
      if (cut || row_) throw InputError("{}: the log is cut off in the middle of a line", lines_->where());
      if (!test_.largest) throw InputError("{}: the log is cut off before the test's first result", lines_->where());
      if (stops_short()) {
        throw InputError("{}: the log is cut off at {}, before the test's largest size", lines_->where(),
                         to_string(test_.largest->size()));
      }
    }
    finish_test();
    if (tests_ == 0) throw InputError("{}: the log ends without a result", lines_->where());
  }

 private:
  /// Whether the line ended a row.
  bool read_line(std::string_view line) {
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
      finish_test();
      const std::string_view program = word_after(words, "starting:");
      test_.name = printable(as_name(program.substr(0, program.rfind("_perf"))));
    } else if (contains(line, "nThread")) {
      if (test_.announced || test_.columns) finish_test();
      test_.announced = true;
      read_reach(words);
    } else if (contains(line, "Reducing maxBytes")) {
      test_.reach = std::min(test_.reach, Bytes(as_number(word_after(words, "to")).value_or(0) / step_));
    } else if (contains(line, " Rank ") && contains(line, " device ")) {
      if (test_.columns) finish_test();
      read_rank(line, words);
    } else if (is_header(line)) {
      if (test_.concluded) finish_test();
      test_.columns = read_nccl_header(words);
    } else if (contains(line, "Out of bounds values")) {
      finish_row();
      const double failures = as_number(word_after(words, ":")).value_or(0);
      if (failures > 0) test_.wrong = std::max(failures, test_.wrong.value_or(0));
      test_.concluded = true;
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

  void read_rank(std::string_view line, const Words& words) {
    const auto rank = as_number(word_after(words, "Rank"));
    if (!rank) return;
    if (*rank < 0 || *rank >= cluster::kMaxGpus || test_.listed_ranks >= cluster::kMaxGpus)
      throw InputError("{}: ranks must be from 0 to {}", lines_->where(), cluster::kMaxGpus - 1);
    // Under NCCL_TESTS_SPLIT, each group runs the collective by itself.
    if (as_number(word_after(words, "Group")) > 0) {
      test_.split = true;
      return;
    }
    ++test_.listed_ranks;
    test_.last_rank = std::max(test_.last_rank, static_cast<int>(*rank));
    test_.hosts.insert(as_name(word_after(words, "on")));
    const std::size_t bus = line.find(']', line.find(" device "));
    if (test_.device.empty() && bus != std::string_view::npos) test_.device = printable(as_name(line.substr(bus + 1)));
  }

  void finish_row() {
    if (!row_) return;
    if (const auto point = row_->point()) {
      if (!test_.largest) command_ = std::exchange(next_command_, {});
      test_.sweep.add(*point);
      if (const auto wrong = row_->wrong_values()) test_.wrong = test_.wrong.value_or(0) + *wrong;
      if (!test_.largest || row_->size() > test_.largest->size()) test_.largest = row_;
    } else if (row_->size() > Bytes(0)) {
      warn(fmt::format("the row for {} has no time", to_string(row_->size())));
    }
    row_.reset();
  }

  bool stops_short() const { return test_.largest && test_.largest->size() <= test_.reach; }

  void finish_test() {
    finish_row();
    if (test_.largest && !test_.sweep.empty()) {
      if (!test_.concluded) warn("the test ends without its summary, so the log may be cut off");
      add_curve(curve(*test_.largest), evidence_->collectives, *lines_, *evidence_);
      ++tests_;
    } else if (test_.announced || test_.columns) {
      warn("the test before this line has no result");
    }
    test_ = {};
  }

  cluster::CollectiveCurve curve(const NcclRow& row) {
    cluster::CollectiveCurve curve{.name = test_.name,
                                   .ranks = test_.split ? test_.listed_ranks : test_.last_rank + 1,
                                   .nodes = static_cast<int>(test_.hosts.size()),
                                   .device = test_.device,
                                   .points = test_.sweep.points(),
                                   .source = lines_->name()};
    if (test_.wrong) curve.wrong_values = static_cast<std::int64_t>(std::clamp(*test_.wrong, 0.0, 1e18));
    if (curve.ranks == 0 || test_.listed_ranks < curve.ranks) {
      warn("the list of ranks is not whole, so the test's nodes are unknown");
      curve.nodes = 0;
    }
    if (curve.name.empty()) curve.name = infer_name(row.collectives(curve.ranks));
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
  std::int64_t tests_ = 0;
};

}  // namespace

Format nccl_tests_format() {
  return {"nccl-tests", claims, [](LineReader& lines, Evidence& evidence) { Reader(lines, evidence).read(); }};
}

}  // namespace caravan::health
