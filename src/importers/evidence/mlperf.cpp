#include "importers/evidence/format.h"
#include "importers/evidence/json_objects.h"

namespace caravan::importers {
namespace {

constexpr std::string_view kMllog = ":::MLLOG";

bool claims_mlperf(std::string_view line) { return contains(line, kMllog); }

/// Time to train is `run_stop` less `run_start`, of a run that reached its target (mlcommons/logging).
Check judge_run(const Field& stop, double start_ms, const std::string& benchmark, const std::string& platform) {
  const double seconds = (stop["time_ms"].number(start_ms, 1e15) - start_ms) / 1000;
  const std::string status = stop["metadata"]["status"].text("not given");
  Check check{.layer = Layer::Training, .name = "time_to_train", .unit = Unit::Time, .qualifier = benchmark};
  if (to_lower(status) == "success") {
    check.status = Status::Pass;
    check.measured = seconds;
    check.detail = fmt::format("a reference: MLPerf's target was reached in {:.2f} min", seconds / 60);
  } else {
    check.status = Status::Fail;
    check.detail = fmt::format("the run missed its target in {:.2f} min; its status is {}", seconds / 60, status);
  }
  if (!platform.empty()) check.detail += fmt::format(", on {}", platform);
  return check;
}

void read_mlperf(LineReader& lines, Evidence& evidence) {
  std::string benchmark;
  std::string platform;
  double start_ms = 0;
  bool running = false;
  bool stopped = false;
  while (const auto line = lines.next()) {
    const std::size_t mark = line->find(kMllog);
    if (mark == std::string_view::npos) continue;
    if (!contains(*line, R"("run_st)") && !contains(*line, R"("submission_)")) continue;
    std::string_view json = line->substr(mark + kMllog.size());
    // Ranks that share a terminal can print on one line.
    json = json.substr(0, json.find(kMllog));
    if (lines.unterminated() && !trim(json).ends_with("}}"))
      throw InputError("{}: the file is cut off inside an event", lines.where());
    const Field event = Field::parse_json(json.substr(0, json.rfind('}') + 1), lines.where());
    const std::string key = event["key"].text();
    if (key == "submission_benchmark" || key == "submission_platform") {
      (key == "submission_benchmark" ? benchmark : platform) = as_name(plain(event["value"]));
    } else if (key == "run_start" && !running) {
      start_ms = event["time_ms"].number(0, 1e15);
      running = true;
    } else if (key == "run_stop" && running) {
      add_verdict(judge_run(event, start_ms, benchmark, platform), lines, evidence);
      running = false;
      stopped = true;
    }
  }
  if (running || !stopped) {
    throw InputError("{}: the MLPerf log is cut off; it has no {}", lines.where(), running ? "run_stop" : "run_start");
  }
}

}  // namespace

Format mlperf_log() { return {"MLPerf", claims_mlperf, read_mlperf}; }

}  // namespace caravan::importers
