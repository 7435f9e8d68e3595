#include "diagnose/measurement.h"

#include "importers/logs/scan.h"
#include "support.h"

namespace caravan::diagnose {
namespace {

importers::TrainingLog log_of(const std::vector<double>& times, std::int64_t interval = 1) {
  importers::TrainingLog log;
  for (const double time : times) {
    log.steps.push_back(
        {.number = interval * (std::ssize(log.steps) + 1), .first = log.steps.empty(), .time = Seconds(time)});
  }
  return log;
}

Measurement measured(const importers::TrainingLog& log) { return measure(log, {}).value(); }

TEST(Measurement, DropsAWarmUpOfSeveralSteps) {
  const Measurement result = measured(log_of({80, 6, 4, 3.1, 3, 2.9, 3}));
  EXPECT_EQ(result.step_time, Seconds(3));
  EXPECT_EQ(result.warm_up, 3);
  EXPECT_EQ(result.spikes.count, 0);
}

TEST(Measurement, AnswersForOneOrTwoSteps) {
  EXPECT_EQ(measured(log_of({80})).step_time, Seconds(80));
  EXPECT_EQ(measured(log_of({80, 3})).step_time, Seconds(3));
}

TEST(Measurement, FindsWhatRegularSpikesCost) {
  const Spikes spikes = measured(log_of({9, 1, 1, 2, 1, 1, 2, 1, 1, 2}, 10)).spikes;
  EXPECT_EQ(spikes.count, 3);
  EXPECT_EQ(spikes.period, 30);
  EXPECT_DOUBLE_EQ(spikes.lost, 0.25);
  EXPECT_EQ(measured(log_of({9, 1, 2, 1, 1, 1, 2, 1, 1, 2})).spikes.period, std::nullopt);
}

TEST(Measurement, SeesARunSlowDown) {
  std::vector<double> times(11, 1.0);
  times.resize(16, 1.08);
  EXPECT_NEAR(measured(log_of(times)).drift, 0.08, 1e-9);
}

TEST(Scan, TakesOnlyWholeFiniteNumbers) {
  const auto rate = [](std::string_view line) { return importers::logs::number_after(line, "tps:", " "); };
  EXPECT_EQ(rate("tps: 1,234,567.5 mfu"), 1234567.5);
  EXPECT_EQ(rate("tps:2.5E+02 mfu"), 250);
  EXPECT_EQ(rate("tps: 6,78 mfu"), 6.78);
  for (const char* const line : {"tps: 6,7", "tps: 67", "tps: nan mfu", "tps: 1e999 mfu", "tps: -1 "}) {
    EXPECT_EQ(rate(line), std::nullopt) << line;
  }
}

}  // namespace
}  // namespace caravan::diagnose
