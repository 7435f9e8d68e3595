#include <cmath>

#include "importers/logs/formats.h"
#include "importers/logs/scan.h"

namespace caravan::importers::logs {
namespace {

void read_step(std::string_view line, Recorder& recorder) {
  const auto value = [&](std::string_view key) { return number_after(after(line, key), ":", ", }"); };
  const auto number = value("\"step\"");
  if (!number && !contains(line, "\"step_time_s\"")) return;
  const double time = value("\"step_time_s\"").value_or(0);
  if (!number || time <= 0) return recorder.unreadable_step();
  recorder.step(
      {.number = static_cast<std::int64_t>(*number), .time = Seconds(time), .loss = value("\"loss\"").value_or(0)},
      Recorder::Printers::OneRank);
  recorder.not_finite(not_finite_figure(line));
  if (const auto rate = value("\"tokens_per_s\"")) recorder.log().tokens_per_step = std::round(*rate * time);
  if (const auto own = value("\"predicted_step_time_s\"")) {
    recorder.log().notes = {"before its first step, the run predicted " + to_string(Seconds(*own))};
  }
  if (const auto peak = value("\"peak_memory_bytes\"")) recorder.memory(&TrainingLog::peak_reserved, Bytes(*peak));
}

}  // namespace

/// Each step is a flat object. A line holds many once they have been saved as one list.
void read_caravan_line(std::string_view line, Recorder& recorder) {
  if (!contains(line, "\"step")) return;
  for (const std::string_view object : split(line, '{')) read_step(object, recorder);
}

void interpret_caravan(const Statements& /*stated*/, TrainingLog& log) {
  log.format = LogFormat::Caravan;
  log.settings.state(&framework::SoftwareRequest::framework, "caravan", {"its format"});
}

}  // namespace caravan::importers::logs
