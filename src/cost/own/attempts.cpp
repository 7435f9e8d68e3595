#include "cost/own/attempts.h"

#include <algorithm>
#include <tuple>

namespace caravan::own {
namespace {

bool is_running(const Attempt& attempt) { return attempt.account == &AccountedUse::running_hours; }

/// Overlap alone is not enough: where the clocks go back, a job's attempt seems to start before its last one ended.
bool repeats(const Attempt& earlier, const Attempt& later) {
  return earlier.job == later.job && later.start < earlier.end &&
         (later.start == earlier.start || later.end == earlier.end || is_running(earlier) || is_running(later));
}

}  // namespace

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

}  // namespace caravan::own
