#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/device_readers.h"
#include "importers/evidence/query_table.h"

namespace caravan::importers {
namespace {

Device readings(const QueryTable& row) {
  Device device;
  device.host = as_name(row.label().empty() ? row.text({"hostname"}) : row.label());
  device.index = small_count(row.number({"index"})).value_or(-1);
  device.name = as_name(row.text({"name", "gpu_name"}));
  device.uuid = as_name(row.text({"uuid", "gpu_uuid"}));
  device.bus_id = as_name(row.text({"pci.bus_id", "gpu_bus_id"}));
  device.driver_version = as_name(row.text({"driver_version"}));
  std::ranges::replace(device.driver_version, ',', '.');
  device.utilization = scaled(row.number({"utilization.gpu"}, "%"), 0.01);
  device.memory_used = in_bytes(row.number({"memory.used"}, "MiB"), kMiB);
  device.memory_total = in_bytes(row.number({"memory.total"}, "MiB"), kMiB);
  device.temperature_c = row.number({"temperature.gpu"}, "C");
  device.memory_temperature_c = row.number({"temperature.memory"}, "C");
  device.power_w = row.number({"power.draw", "power.draw.average", "power.draw.instant"}, "W");
  device.power_limit_w = row.number({"enforced.power.limit", "power.limit"}, "W");
  device.clock_mhz = row.number({"clocks.current.sm", "clocks.sm"}, "MHz");
  device.most_clock_mhz = row.number({"clocks.max.sm"}, "MHz");
  device.pcie_generation = small_count(row.number({"pcie.link.gen.current", "pcie.link.gen.gpucurrent"}));
  device.pcie_width = small_count(row.number({"pcie.link.width.current"}));
  device.pcie_most_width = small_count(row.number({"pcie.link.width.max"}));
  return device;
}

std::optional<std::int64_t> ecc_errors(const QueryTable& row, std::string_view kind) {
  const auto count = [&](std::string_view part) {
    return row.number({fmt::format("ecc.errors.{}.volatile.{}", kind, part)});
  };
  std::optional<double> parts;
  for (const auto part : {std::max(count("dram"), count("device_memory")), count("sram")}) {
    if (part) parts = parts.value_or(0) + *part;
  }
  return large_count(std::max(count("total"), parts));
}

std::optional<bool> is_yes(const QueryTable& row, QueryTable::Fields fields) {
  const std::string cell = to_lower(row.text(fields));
  if (cell.empty()) return std::nullopt;
  return cell == "yes" || cell == "true" || reading(cell) > 0;
}

std::optional<std::vector<std::string>> throttling(const QueryTable& row) {
  const std::string active = to_lower(row.text({"clocks_event_reasons.active"}));
  std::uint64_t mask = 0;
  bool answered = active.starts_with("0x");
  if (answered) std::from_chars(active.data() + 2, active.data() + active.size(), mask, 16);
  for (std::uint64_t bit = 2; !throttling_of(bit).empty(); bit *= 2) {
    const std::string state = to_lower(row.text({"clocks_event_reasons." + throttling_of(bit).front()}));
    answered = answered || !state.empty();
    if (state == "active") mask |= bit;
  }
  return answered ? std::optional(throttling_of(mask)) : std::nullopt;
}

void read_faults(const QueryTable& row, Device& device) {
  device.ecc_corrected = ecc_errors(row, "corrected");
  device.ecc_uncorrected = ecc_errors(row, "uncorrected");
  device.repair_pending = is_yes(row, {"remapped_rows.pending", "retired_pages.pending"});
  device.repair_failed = is_yes(row, {"remapped_rows.failure"});
  if (const auto action = row.text({"gpu_recovery_action"}); to_lower(action) != "none")
    device.recovery_action = as_name(action);
  for (const std::string& cell : row.cells()) {
    const std::string lower = to_lower(cell);
    if (lower == "[gpu is lost]" || lower == "[gpu requires reset]") device.lost = cell.substr(1, cell.size() - 2);
  }
  device.throttling = throttling(row);
}

/// For rows that do not say which GPU they are of: a pause in the timestamps starts the next sweep of a loop.
class Sweeps {
 public:
  int place_of(std::string_view stamp) {
    constexpr double kPauseS = 0.09;
    // The time of day, with its fraction.
    constexpr std::size_t kLongest = 32;
    double time = 0;
    for (const auto part : split(stamp.substr(stamp.find_first_of(" T") + 1, kLongest), ':')) {
      std::string figure(part);
      std::ranges::replace(figure, ',', '.');
      time = 60 * time + reading(figure).value_or(0);
    }
    if (std::abs(time - last_time_) > kPauseS) place_ = 0;
    last_time_ = time;
    return place_++;
  }

 private:
  double last_time_ = 0;
  int place_ = 0;
};

void read(LineReader& lines, Evidence& evidence) {
  DeviceSet devices(lines);
  std::optional<QueryTable> table;
  Sweeps sweeps;
  while (const auto line = lines.next()) {
    if (trim(*line).starts_with("# ") || note_lost(*line, devices)) continue;
    if (QueryTable::is_header(*line)) {
      table.emplace(*line, lines);
      sweeps = {};
    } else if (table && !trim(*line).starts_with('#') && table->take(*line)) {
      Device device = readings(*table);
      read_faults(*table, device);
      std::string key = fmt::format("{} {} {} {}", device.host, device.index, device.bus_id, device.uuid);
      if (device.index < 0 && device.bus_id.empty() && device.uuid.empty())
        key += std::to_string(sweeps.place_of(table->text({"timestamp"})));
      devices.update(key, std::move(device));
      warn_if_unterminated(lines, evidence);
    }
  }
  devices.move_to(evidence);
}

}  // namespace

Format nvidia_smi_csv() { return {"nvidia-smi --query-gpu", QueryTable::is_header, read}; }

}  // namespace caravan::importers
