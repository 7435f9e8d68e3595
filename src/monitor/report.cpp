#include "monitor/report.h"

namespace caravan {
namespace {

/// Empty text is null.
template <typename Row>
auto if_known(std::string Row::*member) {
  return [member](const Row& row) { return (row.*member).empty() ? nullptr : &(row.*member); };
}

std::string shown(std::optional<double> value, std::string_view unit, double factor = 1) {
  return value ? fmt::format("{:.0f}{}", *value * factor, unit) : "-";
}

template <typename Value>
std::string shown(const std::optional<Value>& value) {
  using std::to_string;
  return value ? to_string(*value) : "-";
}

/// "632 W / 700 W"
std::string of(const std::string& part, const std::string& whole) {
  return whole == "-" ? part : fmt::format("{} / {}", part, whole);
}

}  // namespace

namespace importers {

void list_columns(Columns<MigInstance>& columns) {
  columns.add("id", &MigInstance::id);
  columns.add("memory_used_bytes", &MigInstance::memory_used);
  columns.add("memory_total_bytes", &MigInstance::memory_total);
}

void list_columns(Columns<Device>& columns) {
  columns.add("", "Device", label_of);
  columns.add("host", if_known(&Device::host));
  columns.add("index", [](const Device& gpu) { return gpu.index < 0 ? std::nullopt : std::optional(gpu.index); });
  columns.add("name", "Name", if_known(&Device::name)).shown([](const Device& gpu) {
    return gpu.name + (gpu.mig_instances.empty() ? "" : fmt::format(" ({} MIG)", gpu.mig_instances.size()));
  });
  columns.add("uuid", if_known(&Device::uuid));
  columns.add("bus_id", if_known(&Device::bus_id));
  columns.add("driver_version", if_known(&Device::driver_version));
  columns.add("source", &Device::source);
  columns.add("utilization", "Busy", &Device::utilization).percent(0).blank("-");
  columns.add("tensor_activity", &Device::tensor_activity);
  columns.add("memory_used_bytes", "Memory", &Device::memory_used).shown([](const Device& gpu) {
    return of(shown(gpu.memory_used), shown(gpu.memory_total));
  });
  columns.add("memory_total_bytes", &Device::memory_total);
  columns.add("temperature_c", "Temp", &Device::temperature_c).shown([](const Device& gpu) {
    return shown(gpu.temperature_c, " C");
  });
  columns.add("memory_temperature_c", &Device::memory_temperature_c);
  columns.add("power_w", "Power", &Device::power_w).shown([](const Device& gpu) {
    return of(shown(gpu.power_w, " W"), shown(gpu.power_limit_w, " W"));
  });
  columns.add("power_limit_w", &Device::power_limit_w);
  columns.add("energy_j", "Energy", &Device::energy_j).blank("-").format([](double joules) {
    return fmt::format("{:.2f} kWh", joules / 3.6e6);
  });
  columns.add("clock_mhz", &Device::clock_mhz);
  columns.add("max_clock_mhz", &Device::most_clock_mhz);
  columns.add("throttling", &Device::throttling);
  columns.add("ecc_corrected", "ECC fixed / not", &Device::ecc_corrected).shown([](const Device& gpu) {
    return of(shown(gpu.ecc_corrected), shown(gpu.ecc_uncorrected));
  });
  columns.add("ecc_uncorrected", &Device::ecc_uncorrected);
  columns.add("repair_pending", &Device::repair_pending);
  columns.add("repair_failed", &Device::repair_failed);
  columns.add("last_xid", "Xid", &Device::last_xid).shown([](const Device& gpu) {
    return gpu.last_xid == 0 ? "none" : shown(gpu.last_xid);
  });
  columns.add("pcie_generation", &Device::pcie_generation);
  columns.add("pcie_width", &Device::pcie_width);
  columns.add("pcie_max_width", &Device::pcie_most_width);
  columns.add("nvlinks_up", "NVLinks", &Device::nvlinks_up).blank("-");
  columns.add("nvlinks_down", &Device::nvlinks_down);
  columns.add("nvlink_bytes_per_s", &Device::slowest_nvlink);
  columns.add("mig_instances", &Device::mig_instances);
  columns.add("", "Throttling", [](const Device& gpu) {
    return !gpu.throttling ? "-" : gpu.throttling->empty() ? "none" : join(*gpu.throttling);
  });
}

void list_columns(Columns<Alert>& columns) {
  columns.add("severity", "<", &Alert::severity);
  columns.add("kind", &Alert::kind);
  columns.add("subject", "<", &Alert::subject);
  columns.add("cause", "<", &Alert::cause);
  columns.add("source", if_known(&Alert::source));
}

}  // namespace importers

namespace monitor {
namespace {

/// Null for a log, which has no record of interruptions.
template <typename Value>
auto of_record(Value Reliability::*member) {
  return [member](const Job& job) -> decltype(std::optional(std::declval<Value>())) {
    if (!job.reliability) return std::nullopt;
    return *job.reliability.*member;
  };
}

/// People see the record only of a job that was interrupted.
auto if_interrupted(std::string (*text)(const Reliability&)) {
  return [text](const Job& job) {
    return job.reliability && (job.restarts > 0 || job.reliability->failures > 0) ? text(*job.reliability) : "";
  };
}

}  // namespace

void list_columns(Columns<Straggler>& columns) {
  columns.add("rank", &Straggler::rank);
  columns.add("lag_s", &Straggler::lag);
}

void list_columns(Columns<Job>& columns) {
  columns.add("source", &Job::source);
  columns.add("state", &Job::state);
  columns.add("step", "Step", &Job::step).shown([](const Job& job) {
    return of(std::to_string(job.step), shown(job.steps)) +
           (job.saved_step ? fmt::format(", saved at {}", *job.saved_step) : "");
  });
  columns.add("steps", &Job::steps);
  columns.add("saved_step", &Job::saved_step);
  columns.add("loss", "Loss", &Job::loss).format([](double loss) { return fmt::format("{:.4f}", loss); });
  columns.add("step_time_s", "Step time", &Job::step_time).shown([](const Job& job) {
    return shown(job.step_time) + (job.predicted_step_time ? ", predicted " + shown(job.predicted_step_time) : "");
  });
  columns.add("predicted_step_time_s", &Job::predicted_step_time);
  columns.add("tokens_per_s", "Throughput", &Job::tokens_per_s).format([](double rate) {
    return short_count(rate) + " tokens/s";
  });
  columns.add("mfu", "MFU", &Job::mfu).percent();
  columns.add("since_last_step_s", &Job::since_last_step);
  columns.add("straggler", "Straggler", &Job::straggler).shown([](const Job& job) {
    return job.straggler ? fmt::format("rank {}, by {}", job.straggler->rank, to_string(job.straggler->lag)) : "";
  });
  columns.add("restarts", "Restarts", &Job::restarts);
  columns.add("failures", "Failures", of_record(&Reliability::failures))
      .shown(if_interrupted([](const Reliability& record) {
        return fmt::format("{}, or {} per 1,000 node-days", record.failures,
                           short_count(record.failures_per_1000_node_days.value_or(0)));
      }));
  columns.add("failures_per_1000_node_days", of_record(&Reliability::failures_per_1000_node_days));
  columns.add("mtbf_s", of_record(&Reliability::mtbf));
  columns.add("downtime_s", "Downtime", of_record(&Reliability::downtime))
      .shown(if_interrupted([](const Reliability& record) {
        return fmt::format("{}, and {} lost", to_string(record.downtime), counted(record.lost_steps, "step"));
      }));
  columns.add("recovery_time_s", "Mean recovery", of_record(&Reliability::recovery_time))
      .shown(if_interrupted([](const Reliability& record) { return shown(record.recovery_time); }));
  columns.add("lost_steps", of_record(&Reliability::lost_steps));
}

void list_columns(Columns<Snapshot>& columns) {
  columns.add("at_unix_s", &Snapshot::unix_time);
  columns.add("devices", &Snapshot::devices);
  columns.add("job", &Snapshot::job);
  columns.add("alerts", &Snapshot::alerts);
  columns.add("notes", &Snapshot::notes);
}

void compose(Document& document, const Snapshot& snapshot) {
  document.section().table(Table::of(snapshot.devices));
  if (const auto& job = snapshot.job)
    document.section("job", fmt::format("Job {}: {}", printable(job->source), printable(job->state)))
        .facts(facts_of(*job));
  document.section("alerts", "Alerts").table(Table::of(snapshot.alerts));
  if (!snapshot.alerts.empty()) return;
  const bool is_idle = snapshot.devices.empty() && !snapshot.job && snapshot.kernel_logs.empty();
  document.section().say(is_idle ? "Nothing to watch." : "No alerts.");
}

}  // namespace monitor
}  // namespace caravan
