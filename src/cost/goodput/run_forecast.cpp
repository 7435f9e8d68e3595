#include "cost/goodput/run_forecast.h"

#include <cmath>

#include "base/math.h"

namespace caravan::goodput {
namespace {

/// The job stands still while one node more than its spares is being repaired, and no node fails meanwhile. That is
/// Erlang's loss system, whatever the distribution of repair times. A short run has less time to use up its spares.
class Repairs {
 public:
  Repairs(const RunTerms& terms, Seconds running)
      : out_(terms.hazards.failure_rate * std::min(terms.repair_time, running).value()),
        scale_(std::max(terms.repair_time, running)) {}

  Seconds stall(int spares) const {
    double odds = out_;
    for (int count = 1; count <= spares; ++count) odds = with_another_spare(odds, count);
    return scale_ * odds;
  }

  int spares_for(Seconds most_stall) const {
    int spares = 0;
    for (double odds = out_; scale_ * odds > most_stall && spares < cluster::kMaxGpus;)
      odds = with_another_spare(odds, ++spares);
    return spares;
  }

 private:
  /// Erlang's recurrence, for the odds of standing still.
  double with_another_spare(double odds, int spares) const { return out_ * odds / (1 + odds) / (spares + 1); }

  /// The mean number of nodes under repair.
  double out_;
  Seconds scale_;
};

/// The error of the step time and the luck with interruptions are independent, and each is taken as log-normal.
void add_likely_range(const estimate::Plan& plan, Forecast& forecast) {
  constexpr double kNinetiethPercentile = 1.2816;
  const Progress& progress = forecast.progress;
  const double variance = std::log1p(std::pow(progress.spread / progress.duration, 2));
  const Seconds median = progress.duration * std::exp(-variance / 2);
  const auto factor = [&](Seconds step) {
    return std::exp(std::hypot(kNinetiethPercentile * std::sqrt(variance), std::log(step / plan.step_time)));
  };
  forecast.shortest_likely =
      std::max(median / factor(plan.fastest_likely), plan.fastest_likely * static_cast<double>(forecast.steps));
  forecast.longest_likely = std::max(median * factor(plan.slowest_likely), progress.duration);
}

}  // namespace

Forecast forecast_run(const estimate::Plan& plan, const layout::Job& job, const RunTerms& terms) {
  Forecast forecast{.steps = ceil_div(terms.tokens, job.tokens_per_step())};
  forecast.work = plan.step_time * static_cast<double>(forecast.steps);
  Hazards hazards = terms.hazards;
  hazards.step = plan.step_time;
  Progress& progress = forecast.progress = expect_progress(forecast.work, hazards);
  forecast.energy_kwh = kilowatt_hours(terms.tariff.watts * job.gpus, progress.held);
  forecast.shortest_likely = forecast.longest_likely = progress.duration;
  if (progress.ends()) {
    const Repairs repairs(terms, progress.held);
    forecast.spares_needed = repairs.spares_for(progress.held / 100);
    forecast.stalled_without_spares = repairs.stall(0);
    if (terms.spares) forecast.stalled = repairs.stall(*terms.spares);
    progress.held += forecast.stalled;
    progress.duration += forecast.stalled;
    progress.goodput = std::min(1.0, forecast.work / progress.duration);
    add_likely_range(plan, forecast);
  }
  forecast.node_hours = (terms.nodes + terms.spares.value_or(0)) * progress.held.value() / 3600;
  forecast.gpu_hours = forecast.node_hours * job.gpus / terms.nodes;
  forecast.cost_usd = terms.tariff.usd_per_hour > 0 ? forecast.gpu_hours * terms.tariff.usd_per_hour : 0;
  return forecast;
}

}  // namespace caravan::goodput
