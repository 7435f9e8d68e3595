#pragma once

#include "base/settings.h"
#include "cost/goodput/run_forecast.h"
#include "estimate/problem.h"

namespace caravan::goodput {

struct TariffRequest {
  std::optional<double> usd_per_hour;
  std::optional<double> watts;
};
void list_settings(Settings& settings, TariffRequest& request);
/// Adds a sentence to `assumed` for each figure that was left out.
Tariff choose_tariff(const TariffRequest& request, const cluster::Accelerator& device,
                     std::vector<std::string>& assumed);

// For each command that has these, so that they mean the same in all.
Settings::Row list_failure_rate(Settings& settings, double& rate);
Settings::Row list_tokens(Settings& settings, std::optional<std::int64_t>& tokens, std::string_view help);
Settings::Row list_checkpoint_time(Settings& settings, std::optional<Seconds>& time);
Settings::Row list_restart_time(Settings& settings, Seconds& time);
Settings::Row list_spot_trace(Settings& settings, std::optional<std::string>& path);
/// `time` may be optional.
template <typename Time>
Settings::Row list_spot_notice(Settings& settings, Time& time) {
  return settings.add("--spot-notice", time, "TIME", "The warning before a preemption");
}
inline constexpr std::int64_t kMostTokens = 1'000'000'000'000'000'000;

/// A whole run, as far as the user has described it.
struct RunRequest {
  std::optional<std::int64_t> tokens;
  double failure_rate = kDefaultFailureRate;
  std::optional<std::string> fault_trace;
  std::optional<int> fault_trace_nodes;
  std::optional<Seconds> checkpoint_time;
  std::optional<Seconds> checkpoint_interval;
  Seconds restart_time = kDefaultRestartTime;
  std::optional<int> spares;
  /// The mean of stepfun-ai/InfiniteHBD-Trace.
  Seconds repair_time{5.5 * 86400};
  std::optional<Seconds> time_limit;
  Seconds queue_wait;
  std::optional<std::string> spot_trace;
  Seconds spot_notice;
  TariffRequest tariff;
};
void list_settings(Settings& settings, RunRequest& request);

/// Nothing without a number of tokens.
std::optional<RunTerms> choose_terms(const Partial<RunRequest>& request, const estimate::Problem& problem);

}  // namespace caravan::goodput
