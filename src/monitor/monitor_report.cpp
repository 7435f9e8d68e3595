#include "monitor/monitor_report.h"

#include "base/names.h"
#include "base/report/table.h"

namespace caravan::monitor {
namespace {

using importers::Device;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json device_json(const Device& device) {
  Json instances = Json::list();
  for (const importers::MigInstance& part : device.mig_instances) {
    instances.push(Json::object(
        {{"id", part.id}, {"memory_used_bytes", part.memory_used}, {"memory_total_bytes", part.memory_total}}));
  }
  return Json::object({{"host", text_or_null(device.host)},
                       {"index", device.index < 0 ? Json() : Json(device.index)},
                       {"name", text_or_null(device.name)},
                       {"uuid", text_or_null(device.uuid)},
                       {"bus_id", text_or_null(device.bus_id)},
                       {"driver_version", text_or_null(device.driver_version)},
                       {"source", device.source},
                       {"utilization", device.utilization},
                       {"tensor_activity", device.tensor_activity},
                       {"memory_used_bytes", device.memory_used},
                       {"memory_total_bytes", device.memory_total},
                       {"temperature_c", device.temperature_c},
                       {"memory_temperature_c", device.memory_temperature_c},
                       {"power_w", device.power_w},
                       {"power_limit_w", device.power_limit_w},
                       {"energy_j", device.energy_j},
                       {"clock_mhz", device.clock_mhz},
                       {"max_clock_mhz", device.most_clock_mhz},
                       {"throttling", device.throttling},
                       {"ecc_corrected", device.ecc_corrected},
                       {"ecc_uncorrected", device.ecc_uncorrected},
                       {"repair_pending", device.repair_pending},
                       {"repair_failed", device.repair_failed},
                       {"last_xid", device.last_xid},
                       {"pcie_generation", device.pcie_generation},
                       {"pcie_width", device.pcie_width},
                       {"pcie_max_width", device.pcie_most_width},
                       {"nvlinks_up", device.nvlinks_up},
                       {"nvlinks_down", device.nvlinks_down},
                       {"nvlink_bytes_per_s", device.slowest_nvlink},
                       {"mig_instances", instances}});
}

Json job_json(const Job& job) {
  const auto of_record = [&](auto member) { return job.reliability ? Json(*job.reliability.*member) : Json(); };
  return Json::object(
      {{"source", job.source},
       {"state", job.state},
       {"step", job.step},
       {"steps", job.steps},
       {"saved_step", job.saved_step},
       {"loss", job.loss},
       {"step_time_s", job.step_time},
       {"predicted_step_time_s", job.predicted_step_time},
       {"tokens_per_s", job.tokens_per_s},
       {"mfu", job.mfu},
       {"since_last_step_s", job.since_last_step},
       {"straggler",
        job.straggler ? Json::object({{"rank", job.straggler->rank}, {"lag_s", job.straggler->lag}}) : Json()},
       {"restarts", job.restarts},
       {"failures", of_record(&Reliability::failures)},
       {"failures_per_1000_node_days", of_record(&Reliability::failures_per_1000_node_days)},
       {"mtbf_s", of_record(&Reliability::mtbf)},
       {"downtime_s", of_record(&Reliability::downtime)},
       {"recovery_time_s", of_record(&Reliability::recovery_time)},
       {"lost_steps", of_record(&Reliability::lost_steps)}});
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

std::string device_table(const std::vector<Device>& devices) {
  Table table({"<Device", "<Name", "Busy", "Memory", "Temp", "Power", "Energy", "ECC fixed / not", "Xid", "NVLinks",
               "<Throttling"});
  for (const Device& device : devices) {
    const std::string throttling = device.throttling ? join(*device.throttling) : "-";
    const auto parts = std::ssize(device.mig_instances);
    table.add({printable(label_of(device)), printable(device.name) + (parts > 0 ? fmt::format(" ({} MIG)", parts) : ""),
               shown(device.utilization, "%", 100), of(shown(device.memory_used), shown(device.memory_total)),
               shown(device.temperature_c, " C"), of(shown(device.power_w, " W"), shown(device.power_limit_w, " W")),
               device.energy_j ? fmt::format("{:.2f} kWh", *device.energy_j / 3.6e6) : "-",
               of(shown(device.ecc_corrected), shown(device.ecc_uncorrected)),
               device.last_xid == 0 ? "none" : shown(device.last_xid), shown(device.nvlinks_up),
               throttling.empty() ? "none" : printable(throttling)});
  }
  return table.render();
}

std::string job_table(const Job& job) {
  Table table({"<", "<"});
  table.add({"Step", of(std::to_string(job.step), shown(job.steps)) +
                         (job.saved_step ? fmt::format(", saved at {}", *job.saved_step) : "")});
  if (job.loss) table.add({"Loss", fmt::format("{:.4f}", *job.loss)});
  table.add({"Step time",
             shown(job.step_time) + (job.predicted_step_time ? ", predicted " + shown(job.predicted_step_time) : "")});
  if (job.tokens_per_s) table.add({"Throughput", short_count(*job.tokens_per_s) + " tokens/s"});
  if (job.mfu) table.add({"MFU", percent(*job.mfu)});
  if (job.straggler)
    table.add({"Straggler", fmt::format("rank {}, by {}", job.straggler->rank, to_string(job.straggler->lag))});
  table.add({"Restarts", std::to_string(job.restarts)});
  if (job.reliability && (job.restarts > 0 || job.reliability->failures > 0)) {
    const Reliability& record = *job.reliability;
    table.add({"Failures", fmt::format("{}, or {} per 1,000 node-days", record.failures,
                                       short_count(record.failures_per_1000_node_days.value_or(0)))});
    table.add(
        {"Downtime", fmt::format("{}, and {} lost", to_string(record.downtime), counted(record.lost_steps, "step"))});
    table.add({"Mean recovery", shown(record.recovery_time)});
  }
  return fmt::format("Job {}: {}\n{}", printable(job.source), printable(job.state), table.render());
}

}  // namespace

std::string monitor_text(const Snapshot& snapshot) {
  std::vector<std::string> parts;
  if (!snapshot.devices.empty()) parts.push_back(device_table(snapshot.devices));
  if (snapshot.job) parts.push_back(job_table(*snapshot.job));
  Table alerts({"<", "<", "<"});
  for (const importers::Alert& alert : snapshot.alerts)
    alerts.add({std::string(name_of(alert.severity)), printable(alert.subject), printable(alert.cause)});
  if (!snapshot.alerts.empty()) {
    parts.push_back(fmt::format("Alerts\n{}", alerts.render()));
  } else {
    parts.emplace_back(parts.empty() && snapshot.kernel_logs.empty() ? "Nothing to watch.\n" : "No alerts.\n");
  }
  return join(parts, "\n");
}

Json monitor_json(const Snapshot& snapshot) {
  Json devices = Json::list();
  for (const Device& device : snapshot.devices) devices.push(device_json(device));
  Json alerts = Json::list();
  for (const importers::Alert& alert : snapshot.alerts) {
    alerts.push(Json::object({{"severity", name_of(alert.severity)},
                              {"kind", name_of(alert.kind)},
                              {"subject", alert.subject},
                              {"cause", alert.cause},
                              {"source", text_or_null(alert.source)}}));
  }
  return Json::object({{"at_unix_s", snapshot.unix_time},
                       {"devices", devices},
                       {"job", snapshot.job ? job_json(*snapshot.job) : Json()},
                       {"alerts", alerts},
                       {"notes", snapshot.notes}});
}

}  // namespace caravan::monitor
