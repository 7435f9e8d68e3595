// The table of the user's runs: read, and added to.

#include "fuzz/support.h"
#include "learn/runs_table.h"

namespace caravan::fuzz {

void consume(std::string_view input) {
  const std::string path = as_file(input, "runs.csv");
  may_refuse([&] {
    for (const learn::MeasuredRun& run : learn::read_runs(path).runs)
      require(run.outcome.step_time.value_or(Seconds(1)) > Seconds(0), "a step takes time");
    learn::add_row(path, {{"tp", "2"}, {"step_time_s", "1.250000"}});
  });
}

}  // namespace caravan::fuzz
