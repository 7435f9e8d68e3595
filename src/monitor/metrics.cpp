#include <map>

#include "base/files.h"
#include "base/names.h"
#include "monitor/report.h"

namespace caravan::monitor {
namespace {

/// Prometheus refuses a whole scrape for one label that is not UTF-8.
std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : decode_text(printable(value))) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

/// The format wants each family in one piece, and each series once.
class Families {
 public:
  void set(std::string_view name, std::string_view help, const std::string& labels, double value) {
    series(name, help, labels) = value;
  }
  void add(std::string_view name, std::string_view help, const std::string& labels, double value) {
    series(name, help, labels) += value;
  }
  template <typename Tag>
  void set(std::string_view name, std::string_view help, const std::string& labels, Quantity<Tag> value) {
    set(name, help, labels, value.value());
  }
  void set(std::string_view name, std::string_view help, const std::string& labels, std::integral auto value) {
    set(name, help, labels, static_cast<double>(value));
  }
  /// What is not known has no series.
  template <typename Value>
  void set(std::string_view name, std::string_view help, const std::string& labels, const std::optional<Value>& value) {
    if (value) set(name, help, labels, *value);
  }

  std::string render() const {
    std::string text;
    for (const auto& [name, family] : families_) {
      text += fmt::format("# HELP caravan_{0} {1}.\n# TYPE caravan_{0} {2}\n", name, family.help,
                          name.ends_with("_total") ? "counter" : "gauge");
      for (const auto& [labels, value] : family.series)
        text += fmt::format("caravan_{}{} {}\n", name, labels.empty() ? "" : fmt::format("{{{}}}", labels), value);
    }
    return text;
  }

 private:
  struct Family {
    std::string_view help;
    std::map<std::string, double> series;
  };

  double& series(std::string_view name, std::string_view help, const std::string& labels) {
    return families_.try_emplace(name, Family{help, {}}).first->second.series[labels];
  }

  std::map<std::string_view, Family> families_;
};

void add_xid(Families& all, const std::string& subject, int code, importers::Severity severity, double count) {
  all.add("xid_errors", "Xid errors in a kernel log, or 1 for the one that a GPU reports",
          join({label("subject", subject), label("code", std::to_string(code)), label("severity", name_of(severity)),
                label("cause", importers::xid_meaning(code).cause)},
               ","),
          count);
}

void add_device(Families& all, const importers::Device& gpu) {
  const std::string id = join({label("host", gpu.host), label("gpu", std::to_string(gpu.index)),
                               label("uuid", gpu.uuid), label("name", gpu.name)},
                              ",");
  all.set("gpu_up", "Whether the driver reaches the GPU", id, gpu.lost.empty());
  all.set("gpu_utilization_ratio", "The share of time in which a kernel runs", id, gpu.utilization);
  all.set("gpu_tensor_activity_ratio", "The share of cycles in which tensor cores work", id, gpu.tensor_activity);
  all.set("gpu_memory_used_bytes", "Memory in use", id, gpu.memory_used);
  all.set("gpu_memory_size_bytes", "Memory in all", id, gpu.memory_total);
  all.set("gpu_temperature_celsius", "The core's temperature", id, gpu.temperature_c);
  all.set("gpu_memory_temperature_celsius", "The memory's temperature", id, gpu.memory_temperature_c);
  all.set("gpu_power_watts", "Power drawn", id, gpu.power_w);
  all.set("gpu_power_limit_watts", "The power limit in force", id, gpu.power_limit_w);
  all.set("gpu_energy_joules_total", "Energy since the driver loaded", id, gpu.energy_j);
  if (gpu.clock_mhz) all.set("gpu_clock_hertz", "The multiprocessors' clock", id, *gpu.clock_mhz * 1e6);
  all.set("gpu_ecc_corrected_total", "Corrected ECC errors since the driver loaded", id, gpu.ecc_corrected);
  all.set("gpu_ecc_uncorrected_total", "Uncorrectable ECC errors since the driver loaded", id, gpu.ecc_uncorrected);
  all.set("gpu_pcie_lanes", "The width of the PCIe link", id, gpu.pcie_width);
  all.set("gpu_nvlinks_up", "NVLinks that are active", id, gpu.nvlinks_up);
  all.set("gpu_nvlinks_down", "NVLinks that are not active", id, gpu.nvlinks_down);
  for (const std::string& reason : gpu.throttling.value_or(std::vector<std::string>()))
    all.set("gpu_throttled", "1 for each reason that holds the clock down", join({id, label("reason", reason)}, ","),
            1);
  if (const int code = gpu.last_xid.value_or(0); code != 0)
    add_xid(all, label_of(gpu), code, importers::xid_meaning(code).severity, 1);
}

void add_job(Families& all, const Job& job) {
  const std::string id = label("run", job.source);
  all.set("job_state", "1 for the state that the job is in", join({id, label("state", job.state)}, ","), 1);
  all.set("job_step", "The last step made", id, job.step);
  all.set("job_saved_step", "The last step saved", id, job.saved_step);
  all.set("job_loss", "The last step's loss", id, job.loss);
  all.set("job_step_seconds", "The median time of the latest steps", id, job.step_time);
  all.set("job_predicted_step_seconds", "The planner's time for a step", id, job.predicted_step_time);
  all.set("job_tokens_per_second", "The median throughput of the latest steps", id, job.tokens_per_s);
  all.set("job_mfu_ratio", "Model FLOPs over the devices' peak", id, job.mfu);
  all.set("job_since_last_step_seconds", "The time since a running job's last step", id, job.since_last_step);
  all.set("job_restarts_total", "Starts after the first", id, job.restarts);
  if (job.straggler) {
    all.set("job_straggler_lag_seconds", "How far a straggler is behind its peers in a step",
            join({id, label("rank", std::to_string(job.straggler->rank))}, ","), job.straggler->lag);
  }
  if (!job.reliability) return;
  const Reliability& record = *job.reliability;
  all.set("job_failures_total", "Starts that failed or were lost", id, record.failures);
  all.set("job_lost_steps_total", "Steps that had to be made again", id, record.lost_steps);
  all.set("job_downtime_seconds_total", "Time between an interruption and being ready again", id, record.downtime);
  all.set("job_mtbf_seconds", "Running time over failures", id, record.mtbf);
  all.set("job_recovery_seconds", "The mean time from a failure to being back at its step", id, record.recovery_time);
}

}  // namespace

std::string monitor_metrics(const Snapshot& snapshot) {
  Families all;
  all.set("monitor_last_look_timestamp_seconds", "When the sources were last looked at", "", snapshot.unix_time);
  all.set("monitor_gpus", "GPUs that are watched", "", snapshot.devices.size());
  for (const importers::Device& device : snapshot.devices) add_device(all, device);
  for (const importers::KernelLog& log : snapshot.kernel_logs) {
    for (const importers::KernelEvent& event : log.events) {
      const auto severity = event.critical ? importers::Severity::Critical : importers::Severity::Warning;
      if (event.xid) add_xid(all, event.subject, *event.xid, severity, static_cast<double>(event.count));
    }
  }
  if (snapshot.job) add_job(all, *snapshot.job);
  // A cause holds readings, and as a label would start a new series at every look.
  for (const importers::Alert& alert : snapshot.alerts) {
    all.add("alerts", "Alerts that are raised",
            join({label("severity", name_of(alert.severity)), label("kind", name_of(alert.kind)),
                  label("subject", alert.subject)},
                 ","),
            1);
  }
  return all.render();
}

}  // namespace caravan::monitor
