#include "monitor/monitor.h"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/format.h"

namespace caravan::monitor {
namespace {

constexpr double kBusy = 0.9;

/// It differs once any of the files has changed.
std::string stamp_of(const std::vector<std::string>& paths) {
  std::string stamp;
  for (const std::string& path : paths) {
    struct stat status {};
    const int result = stat(path.c_str(), &status);
    stamp += fmt::format("{} {} {} {} {};", result, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                         status.st_ctim.tv_nsec);
  }
  return stamp;
}

/// A GPU counts as busy while any kernel runs, even one that only waits for another rank.
std::optional<importers::Alert> unproductive(const std::vector<importers::Device>& devices, const Job& job,
                                             double low_mfu) {
  double sum = 0;
  int count = 0;
  for (const importers::Device& device : devices) {
    sum += device.utilization.value_or(0);
    count += device.utilization ? 1 : 0;
  }
  const double mfu = job.mfu.value_or(1);
  if (count == 0 || sum / count < kBusy || mfu >= low_mfu) return std::nullopt;
  const std::string why = job.straggler ? fmt::format("they wait for rank {}", job.straggler->rank)
                                        : "they wait for the network, or run small kernels; see caravan diagnose";
  return importers::Alert{
      importers::Severity::Warning, importers::AlertKind::Unproductive, "job",
      fmt::format("GPUs are {:.0f}% busy at an MFU of {:.1f}%: {}", 100 * sum / count, 100 * mfu, why), job.source};
}

}  // namespace

Monitor::Monitor(Sources sources)
    : sources_(std::move(sources)), nvml_(sources_.files.empty() ? std::make_unique<importers::Nvml>() : nullptr) {}

void Monitor::read_devices() {
  if (nvml_) {
    importers::LiveDevices live = nvml_->read();
    if (live.devices.size() < snapshot_.devices.size())
      throw RunError("NVML shows {} GPUs of {}. {}", live.devices.size(), snapshot_.devices.size(), live.why_none);
    snapshot_.devices = std::move(live.devices);
    snapshot_.notes.clear();
    if (snapshot_.devices.empty()) snapshot_.notes.push_back(live.why_none + "; --from reads other tools' output");
    return;
  }
  const std::string stamp = stamp_of(sources_.files);
  if (stamp == files_stamp_) return;
  importers::Evidence evidence = importers::read_evidence(sources_.files);
  for (const importers::Evidence::File& file : evidence.files) {
    if (std::ranges::count(importers::device_formats(), file.format, &importers::Format::name) > 0) continue;
    evidence.warnings.push_back(fmt::format("{} is {}, which is for accept --evidence", file.path, file.format));
    if (evidence.devices.empty() && evidence.kernel_logs.empty()) throw InputError("{}", evidence.warnings.back());
  }
  snapshot_.devices = std::move(evidence.devices);
  snapshot_.kernel_logs = std::move(evidence.kernel_logs);
  snapshot_.notes = std::move(evidence.warnings);
  files_stamp_ = stamp;
}

void Monitor::read_job() {
  if (!sources_.run) return;
  const std::string& path = *sources_.run;
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    snapshot_.job = read_run_folder(path, sources_.limits, snapshot_.unix_time);
  } else if (const std::string stamp = stamp_of({path}); stamp != log_stamp_) {
    snapshot_.job = read_job_log(path);
    log_stamp_ = stamp;
  }
}

const Snapshot& Monitor::look() {
  snapshot_.unix_time =
      Seconds(std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
  std::vector<importers::Alert> alerts;
  for (const auto& [subject, read] : {std::pair{"GPUs", &Monitor::read_devices}, {"job", &Monitor::read_job}}) {
    try {
      (this->*read)();
    } catch (const std::runtime_error& error) {
      if (first_) throw;
      alerts.push_back({importers::Severity::Warning, importers::AlertKind::Source, subject,
                        fmt::format("these readings are old: {}", error.what()), ""});
    }
  }
  first_ = false;
  std::ranges::move(importers::hardware_alerts(snapshot_.devices, snapshot_.kernel_logs), std::back_inserter(alerts));
  if (snapshot_.job) {
    const Job& job = *snapshot_.job;
    std::ranges::copy(job.alerts, std::back_inserter(alerts));
    // What keeps this machine's GPUs busy now is not a job that has ended.
    const auto idle = nvml_ && job.ended ? std::nullopt : unproductive(snapshot_.devices, job, sources_.limits.low_mfu);
    if (idle) alerts.push_back(*idle);
  }
  std::ranges::stable_sort(alerts, std::greater(), &importers::Alert::severity);
  snapshot_.alerts = std::move(alerts);
  return snapshot_;
}

}  // namespace caravan::monitor
