// Training logs, and the folder of a run. Form feeds part the input into metrics.jsonl, run.json and saves.jsonl.

#include <cmath>
#include <filesystem>

#include "base/report/output.h"
#include "base/text.h"
#include "diagnose/diagnosis.h"
#include "diagnose/report.h"
#include "fuzz/support.h"
#include "model/totals.h"
#include "monitor/report.h"

namespace caravan::fuzz {
namespace {

void show(const monitor::Job& job) {
  const monitor::Snapshot snapshot{.job = job, .alerts = job.alerts};
  require(render(snapshot).find('\x1b') == std::string::npos, "a file cannot steer the terminal");
  const std::string metrics = monitor::monitor_metrics(snapshot);
  for (const std::string_view line : split(metrics, '\n'))
    require(!line.ends_with("nan") && !line.ends_with("inf"), "every metric is finite");
}

void diagnose(const std::string& path) {
  const importers::TrainingLog log = importers::read_training_log(path);
  require(!log.steps.empty(), "a log has a step");
  const auto found = diagnose::measure(log, layout::Job{8, 4096, 64});
  if (!found && log.format == importers::LogFormat::Transformers) return show(monitor::read_job_log(path));
  const diagnose::Measurement measured = found.value_or(diagnose::Measurement());
  require(measured.step_time > Seconds(0) && std::isfinite(measured.step_time.value()), "a step takes a finite time");
  require(measured.reports > 0 && measured.warm_up >= 0 && measured.restarts >= 0, "the reports add up");
  require(std::isfinite(measured.drift) && measured.spikes.lost >= 0 && measured.spikes.lost <= 1, "shares are finite");
  const diagnose::Diagnosis diagnosis{.format = log.format, .measured = measured, .notes = log.notes};
  require(render(diagnosis).find('\x1b') == std::string::npos, "a log cannot steer the terminal");
  show(monitor::read_job_log(path));
  if (log.model) require(model::count_parameters(log.model->load()).total > 0, "a logged model has parameters");
}

void watch_folder(std::string_view input) {
  std::filesystem::path file;
  for (const char* const name : {"run/metrics.jsonl", "run/run.json", "run/saves.jsonl"}) {
    const std::string_view part = input.substr(0, input.find('\f'));
    input.remove_prefix(std::min(part.size() + 1, input.size()));
    file = as_file(part, name);
    if (part.empty()) std::filesystem::remove(file);
  }
  show(monitor::read_run_folder(file.parent_path(), {}, Seconds(4e9)));
}

}  // namespace

void consume(std::string_view input) {
  may_refuse([&] { diagnose(as_file(input, "train.log")); });
  watch_folder(input);
}

}  // namespace caravan::fuzz
