#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"
#include "importers/curves.h"
#include "importers/evidence/benchmarks.h"

// The OSU micro-benchmarks. They print neither their ranks nor an end, so the launcher's lines must give the first.
namespace caravan::importers {
namespace {

struct Benchmark {
  /// In its title, in lower case.
  std::string_view phrase;
  /// Empty for one that says nothing of what training uses.
  std::string_view name;
  /// Its sizes are of one rank's part, where nccl-tests gives the whole.
  bool per_rank = false;
  double directions = 1;
};

Benchmark benchmark_of(std::string_view title) {
  constexpr auto kKnown = std::to_array<Benchmark>({{"non-blocking", ""},
                                                    {"neighborhood", ""},
                                                    {"multi", ""},
                                                    {"allreduce", "all_reduce"},
                                                    {"allgather", "all_gather", true},
                                                    {"all-to-all", "alltoall", true},
                                                    {"reduce_scatter", "reduce_scatter"},
                                                    {"reduce-scatter", "reduce_scatter"},
                                                    {"broadcast", "broadcast"},
                                                    {"reduce", "reduce"},
                                                    {"gather", ""},
                                                    {"scatter", ""},
                                                    {"barrier", ""},
                                                    {"bi-directional", "bandwidth", false, 2},
                                                    {"bandwidth", "bandwidth"},
                                                    {"latency", "latency"}});
  const std::string lower = to_lower(title);
  const auto known = std::ranges::find_if(kKnown, [&](const Benchmark& one) { return contains(lower, one.phrase); });
  return known == kKnown.end() ? Benchmark() : *known;
}

bool claims(std::string_view line) { return contains(line, "# OSU ") && contains(line, " Test"); }

int count_after(const Words& words, std::initializer_list<std::string_view> flags) {
  for (const std::string_view flag : flags) {
    const double count = as_number(word_after(words, flag)).value_or(0);
    if (count >= 1 && count <= cluster::kMaxGpus) return static_cast<int>(count);
  }
  return 0;
}

class Reader {
 public:
  Reader(LineReader& lines, Evidence& evidence) : lines_(&lines), evidence_(&evidence) {}

  void read() {
    while (const auto line = lines_->next()) {
      const Words words = untagged_words(*line);
      if (claims(*line)) {
        if (!benchmark_.name.empty() && sweep_.empty()) break_off("the test before this line has no result");
        finish_test();
        start_test(*line);
      } else if (contains(*line, " busbw")) {
        // The rows that follow are nccl-tests'.
        finish_test();
        benchmark_ = {};
      } else if (!benchmark_.name.empty() && reports_crash(*line)) {
        break_off("the test died: " + as_name(*line));
      } else if (contains(*line, "MPI startup():")) {
        read_rank(words);
      } else if (contains(*line, "mpirun ") || contains(*line, "mpiexec") || contains(*line, "srun ")) {
        read_command(*line);
      } else if (!benchmark_.name.empty() && !contains(*line, "#")) {
        read_row(words);
      }
    }
    if (!benchmark_.name.empty() && sweep_.empty())
      throw InputError("{}: the output is cut off before the test's first result", lines_->where());
    finish_test();
  }

 private:
  /// Intel MPI's "[0] MPI startup(): 3  3322  node002  {1,5}".
  void read_rank(const Words& words) {
    const auto mark = std::ranges::find(words, "startup():");
    if (words.end() - mark < 4 || !as_number(mark[2])) return;
    const double rank = as_number(mark[1]).value_or(-1);
    if (rank < 0 || rank >= cluster::kMaxGpus || hosts_.size() >= cluster::kMaxGpus) return;
    if (rank == 0) hosts_.clear();
    hosts_.insert(as_name(mark[3]));
    note_host(mark[3], *evidence_);
    ranks_ = static_cast<int>(rank) + 1;
    nodes_ = static_cast<int>(hosts_.size());
  }

  void read_command(std::string_view line) {
    std::string spaced(line.substr(0, line.find("osu_")));
    std::ranges::replace(spaced, '=', ' ');
    const Words words = untagged_words(spaced);
    const bool slurm = contains(line, "srun ");
    const int each = count_after(words, {"-ppn", "--ppn", "-npernode", "--ntasks-per-node", slurm ? "-ppn" : "-N"});
    ranks_ = count_after(words, {"-np", "--np", "-n", "--ntasks"});
    nodes_ = slurm ? count_after(words, {"-N", "--nodes"}) : 0;
    if (nodes_ == 0 && each > 0) nodes_ = ceil_div(ranks_, each);
    if (ranks_ == 0 && each <= cluster::kMaxGpus / std::max(nodes_, 1)) ranks_ = nodes_ * each;
  }

  void start_test(std::string_view title) {
    benchmark_ = benchmark_of(title);
    columns_ = 0;
    curve_ = {.name = std::string(benchmark_.name), .ranks = ranks_, .nodes = nodes_, .source = lines_->name()};
    if (benchmark_.name.empty()) {
      add_warning(fmt::format("{}: {} is not used", lines_->name(), quote(title)), *evidence_);
    } else if (is_transfer()) {
      curve_.ranks = 2;
    } else if (ranks_ == 0 || nodes_ == 0) {
      add_warning(fmt::format("{}: OSU does not print its ranks and nodes; put the command above its output, as in "
                              "'srun -N 2 -n 16'",
                              lines_->name()),
                  *evidence_);
    }
  }

  bool is_transfer() const { return benchmark_.name == "latency" || benchmark_.name == "bandwidth"; }

  void read_row(Words words) {
    const auto is_label = [](std::string_view word) { return word.ends_with(':') || word.ends_with(']'); };
    words.erase(words.begin(), std::ranges::find_if_not(words, is_label));
    const auto size = words.empty() ? std::nullopt : as_number(words[0]);
    if (!size) return;
    const std::string_view figure = words.size() > 1 ? words[1] : "";
    const std::size_t point = figure.find_last_of(".,");
    const bool whole = words.size() >= columns_ && point != std::string_view::npos && figure.size() >= point + 3;
    if (lines_->unterminated() && !whole) throw InputError("{}: the output is cut off in a row", lines_->where());
    const double value = as_number(figure).value_or(0);
    if (value < 1e-6 || value > 1e15 || *size > 1e15) return;
    columns_ = words.size();
    const Bytes bytes(std::max(*size, 1.0) * (benchmark_.per_rank ? std::max(curve_.ranks, 1) : 1));
    const Seconds time =
        benchmark_.name == "bandwidth" ? bytes / Bandwidth(value * 1e6 / benchmark_.directions) : Seconds(value * 1e-6);
    const double factor = is_transfer() || curve_.ranks == 0 ? 1 : bus_factor(curve_.name, curve_.ranks);
    sweep_.add({bytes, time, bytes / time * factor});
    if (to_lower(words.back()) == "fail") curve_.wrong_values = curve_.wrong_values.value_or(0) + 1;
  }

  void break_off(std::string_view cause) {
    add_breakdown(Layer::Network, is_transfer() ? "sendrecv" : curve_.name,
                  fmt::format("{}: {}", lines_->where(), cause), *lines_, *evidence_);
    sweep_ = Sweep();
    benchmark_ = {};
  }

  void finish_test() {
    if (sweep_.empty()) return;
    curve_.points = sweep_.points();
    sweep_ = Sweep();
    add_curve(curve_, is_transfer() ? evidence_->transfers : evidence_->collectives, *lines_, *evidence_);
  }

  LineReader* lines_;
  Evidence* evidence_;
  std::set<std::string> hosts_;
  int ranks_ = 0;
  int nodes_ = 0;
  Benchmark benchmark_;
  cluster::CollectiveCurve curve_;
  Sweep sweep_;
  std::size_t columns_ = 0;
};

}  // namespace

Format osu_format() {
  return {"OSU", claims, [](LineReader& lines, Evidence& evidence) { Reader(lines, evidence).read(); }};
}

}  // namespace caravan::importers
