#include "cost/own/sacct.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <deque>
#include <optional>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"
#include "cost/own/sacct_table.h"

namespace caravan::own {
namespace {

/// One stretch of time for which a job held GPUs. A requeued job has several.
struct Attempt {
  /// A hash of its cluster, its id and its count of GPUs.
  std::uint64_t job = 0;
  double start = 0;
  double end = 0;
  double gpus = 0;
  double AccountedUse::*account = nullptr;
};

bool is_running(const Attempt& attempt) { return attempt.account == &AccountedUse::running_hours; }

/// Overlap alone is not enough: where the clocks go back, a job's attempt seems to start before its last one ended.
bool repeats(const Attempt& earlier, const Attempt& later) {
  return earlier.job == later.job && later.start < earlier.end &&
         (later.start == earlier.start || later.end == earlier.end || is_running(earlier) || is_running(later));
}

/// Adds them to the counts and hours of `usage`. Exports that were joined may list an attempt twice, or in pieces that
/// overlap; it counts once, with the state that it ended in.
void add_attempts(std::deque<Attempt> attempts, AccountedUse& usage) {
  std::ranges::sort(attempts, {}, [](const Attempt& each) { return std::tuple(each.job, each.start, each.end); });
  for (auto next = attempts.begin(); next != attempts.end();) {
    Attempt whole = *next;
    for (++next; next != attempts.end() && repeats(whole, *next); ++next) {
      ++usage.repeated_rows;
      if (is_running(whole) || (!is_running(*next) && next->end > whole.end)) whole.account = next->account;
      whole.end = std::max(whole.end, next->end);
    }
    ++usage.jobs;
    if (whole.account == &AccountedUse::completed_hours) ++usage.completed_jobs;
    usage.*whole.account += whole.gpus * (whole.end - whole.start) / 3600;
  }
}

constexpr std::size_t kNone = SacctTable::kNone;
/// Of 40 bytes each.
constexpr std::size_t kMaxAttempts = 10'000'000;
using Cells = SacctTable::Cells;

std::optional<double> whole(std::string_view text) {
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional<double>(value) : std::nullopt;
}

/// [DD-[HH:]]MM:SS, or seconds.
std::optional<double> duration_of(std::string_view text) {
  const std::size_t dash = text.find('-');
  const auto days = dash == kNone ? 0.0 : whole(text.substr(0, dash));
  if (!days) return std::nullopt;
  const Cells parts = split(dash == kNone ? text : text.substr(dash + 1), ':');
  if (parts.empty() || parts.size() > 3) return std::nullopt;
  double seconds = 0;
  for (const std::string_view part : parts) {
    const auto value = whole(part);
    if (!value) return std::nullopt;
    seconds = 60 * seconds + *value;
  }
  return *days * 86400 + seconds;
}

/// YYYY-MM-DDTHH:MM:SS, or seconds since 1970.
std::optional<double> time_of(std::string_view text) {
  if (text.size() != 19) return whole(text);
  const auto year = whole(text.substr(0, 4));
  const auto month = whole(text.substr(5, 2));
  const auto day = whole(text.substr(8, 2));
  const auto clock = duration_of(text.substr(11));
  if (!year || !month || !day || !clock) return std::nullopt;
  const auto date = std::chrono::year(static_cast<int>(*year)) / static_cast<int>(*month) / static_cast<int>(*day);
  if (!date.ok()) return std::nullopt;
  return 86400.0 * static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count()) + *clock;
}

/// "gres/gpu=4" is the sum of typed entries such as "gres/gpu:a100=4". Before Slurm 20.11, AllocGRES has "gpu:a100:4".
std::optional<double> gpus_of(std::string_view text) {
  const std::string resources = to_lower(text);
  if (resources.ends_with('+')) return std::nullopt;
  double typed = 0;
  for (const std::string_view entry : split(resources, ',')) {
    const bool total = entry.starts_with("gres/gpu=");
    if (!total && !entry.starts_with("gres/gpu:") && !entry.starts_with("gpu:")) continue;
    const auto count = whole(entry.substr(entry.find_last_of("=:") + 1));
    if (total || !count) return count;
    typed += *count;
  }
  return typed;
}

/// Cut short by its column, or rounded by a spreadsheet as in "1E+07", it tells neither jobs apart nor a job from a
/// step.
std::optional<std::string_view> id_of(std::string_view text) {
  return text.empty() || text.ends_with('+') || text.find("E+") != kNone ? std::nullopt : std::optional(text);
}

/// Columns cut a long state short, as in "OUT_OF_ME+", and a cancelled job's is "CANCELLED by UID".
std::optional<double AccountedUse::*> account_of(std::string_view text) {
  const std::string state = to_lower(text);
  const auto among = [&](std::initializer_list<std::string_view> starts) {
    return std::ranges::any_of(starts, [&](std::string_view start) { return state.starts_with(start); });
  };
  if (among({"complet"})) return &AccountedUse::completed_hours;
  if (among({"failed", "node_fail", "out_of_m", "boot_fail"})) return &AccountedUse::failed_hours;
  if (among({"running", "suspended"})) return &AccountedUse::running_hours;
  if (among({"cancel", "timeout", "deadline", "preempted", "requeue", "resizing", "revoked", "pending"})) {
    return &AccountedUse::stopped_hours;
  }
  return std::nullopt;
}

bool is_yet_to_come(std::string_view time) { return to_lower(time) == "unknown" || to_lower(time) == "none"; }

class JobReader {
 public:
  JobReader(const SacctTable& table, std::string file)
      : file_(std::move(file)),
        id_(table.find({"JobID", "JobIDRaw"})),
        state_(table.find({"State"})),
        start_(table.find({"Start"})),
        end_(table.place({"Elapsed", "ElapsedRaw"}) == kNone ? table.place({"End"}) : kNone),
        elapsed_(end_ == kNone ? table.find({"Elapsed", "ElapsedRaw"}) : kNone),
        resources_(table.find({"AllocTRES", "AllocGRES"})),
        cluster_(table.place({"Cluster"})) {}

  /// A spreadsheet may have turned the point into a decimal comma.
  bool is_step(const Cells& cells) const {
    return cells[id_].find_first_of(".,") != kNone && cells[id_].find('[') == kNone;
  }

  /// None if the job has not run. It may have held no GPU.
  std::optional<Attempt> attempt(const Cells& cells) const {
    const auto read = [&](const auto& parse, std::size_t column, std::string_view field) {
      if (const auto value = parse(cells[column])) return *value;
      throw InputError("{}, job {}: {} is {}, which is cut short or not in sacct's usual form; {}", file_,
                       quote(cells[id_]), field, quote(cells[column]), kSacctAdvice);
    };
    if (is_yet_to_come(cells[start_])) return std::nullopt;
    if (end_ != kNone && is_yet_to_come(cells[end_]))
      throw InputError("{}, job {} has no End yet, and no Elapsed; {}", file_, quote(cells[id_]), kSacctAdvice);
    const double seconds = end_ == kNone ? read(duration_of, elapsed_, "Elapsed")
                                         : read(time_of, end_, "End") - read(time_of, start_, "Start");
    if (seconds <= 0) return std::nullopt;
    Attempt attempt{.start = read(time_of, start_, "Start"), .gpus = read(gpus_of, resources_, "AllocTRES")};
    attempt.end = attempt.start + seconds;
    if (attempt.gpus == 0) return attempt;
    attempt.account = read(account_of, state_, "State");
    const std::uint64_t cluster = cluster_ == kNone ? 0 : mix(0, cells[cluster_]);
    attempt.job = mix(mix(cluster, read(id_of, id_, "JobID")), static_cast<std::uint64_t>(attempt.gpus));
    return attempt;
  }

 private:
  std::string file_;
  std::size_t id_;
  std::size_t state_;
  std::size_t start_;
  std::size_t end_;
  std::size_t elapsed_;
  std::size_t resources_;
  std::size_t cluster_;
};

}  // namespace

AccountedUse read_sacct(const std::string& path, int gpus) {
  LineReader lines(path);
  const SacctTable table(lines);
  const JobReader jobs(table, lines.name());
  AccountedUse usage;
  std::deque<Attempt> attempts;
  double first = 1e18;
  double last = -1e18;
  while (const auto line = lines.next()) {
    if (table.holds_no_job(*line)) continue;
    const auto row = table.row(*line);
    if (!row || jobs.is_step(*row)) {
      ++(row ? usage.steps : usage.unreadable_rows);
      continue;
    }
    const std::optional<Attempt> attempt = jobs.attempt(*row);
    if (attempt) {
      first = std::min(first, attempt->start);
      last = std::max(last, attempt->end);
    }
    if (!attempt || attempt->gpus == 0) {
      ++usage.other_jobs;
    } else if (attempts.size() < kMaxAttempts) {
      attempts.push_back(*attempt);
    } else {
      throw InputError("{} has more than {} jobs that held a GPU, the limit; give a shorter period", lines.name(),
                       with_commas(kMaxAttempts));
    }
  }
  add_attempts(std::move(attempts), usage);
  if (usage.jobs == 0) {
    throw InputError("{} has no job that held a GPU, but {}, {} and {}; {}", lines.name(),
                     counted(usage.steps, "job step"), counted(usage.other_jobs, "other job"),
                     counted(usage.unreadable_rows, "unreadable row"), kSacctAdvice);
  }
  usage.span = Seconds(last - first);
  const double busy = (usage.ended_hours() + usage.running_hours) * 3600 / usage.span.value();
  // Local times make a span an hour short where the clocks go back.
  if (busy > 1.01 * gpus) {
    throw InputError("{} keeps {:.1f} GPUs busy on average, but the cluster is said to have {}", lines.name(), busy,
                     gpus);
  }
  usage.utilisation = std::min(1.0, busy / gpus);
  return usage;
}

}  // namespace caravan::own
