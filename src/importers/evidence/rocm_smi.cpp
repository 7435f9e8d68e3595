#include <algorithm>

#include "importers/evidence/device_readers.h"
#include "importers/evidence/json_objects.h"

namespace caravan::importers {
namespace {

constexpr std::string_view kCard = "card";

bool claims(std::string_view line) {
  const std::size_t at = line.find("\"card");
  return at != std::string_view::npos && reading(line.substr(at + 1 + kCard.size())) &&
         contains(line.substr(at), "\":");
}

/// Versions of ROCm differ in their keys' case and wording.
class Card {
 public:
  explicit Card(const Field& card) {
    for (const std::string& key : card.keys())
      values_[to_lower(key)] = card[key].is_text() ? card[key].text() : card[key].present() ? card[key].to_json() : "";
  }

  std::string text(std::initializer_list<const char*> keys) const {
    for (const char* key : keys) {
      const auto value = values_.find(key);
      if (value != values_.end() && !value->second.empty() && !to_lower(value->second).starts_with("n/a"))
        return as_name(value->second);
    }
    return {};
  }

  /// Clocks stand in brackets: "(300Mhz)".
  template <typename... Keys>
  std::optional<double> number(Keys... keys) const {
    const std::string value = text({keys...});
    return reading(value.substr(value.starts_with('(') ? 1 : 0));
  }

 private:
  std::map<std::string, std::string> values_;
};

Device read_card(const Card& card) {
  Device device;
  device.name = card.text({"card series", "device name", "card model", "device id", "gpu id"});
  device.uuid = card.text({"unique id"});
  device.bus_id = card.text({"pci bus"});
  device.utilization = scaled(card.number("gpu use (%)"), 0.01);
  device.memory_used = in_bytes(card.number("vram total used memory (b)"), Bytes(1));
  device.memory_total = in_bytes(card.number("vram total memory (b)"), Bytes(1));
  // An MI300 has no sensor at its edge.
  device.temperature_c = card.number("temperature (sensor edge) (c)", "temperature (sensor junction) (c)");
  device.memory_temperature_c = card.number("temperature (sensor memory) (c)", "temperature (sensor mem) (c)");
  device.power_w = card.number("average graphics package power (w)", "current socket graphics package power (w)");
  device.power_limit_w = card.number("max graphics package power (w)");
  device.energy_j = scaled(card.number("accumulated energy (uj)"), 1e-6);
  device.clock_mhz = card.number("sclk clock speed:");
  // "0 (16.0GT/s x16)"
  const std::string link = card.text({"pcie clock level"});
  if (contains(link, "GT/s x")) {
    device.pcie_width = small_count(reading(link.substr(link.rfind('x') + 1)));
    int generation = 0;
    for (const double rate : {2.5, 5.0, 8.0, 16.0, 32.0, 64.0}) {
      ++generation;
      if (reading(link.substr(link.find('(') + 1)) == rate) device.pcie_generation = generation;
    }
  }
  return device;
}

void read_report(const Field& report, DeviceSet& devices) {
  std::vector<std::pair<int, std::string>> cards;
  for (const std::string& key : report.keys()) {
    const auto index = key.starts_with(kCard) ? small_count(reading(key.substr(kCard.size()))) : std::nullopt;
    if (index) cards.emplace_back(*index, key);
  }
  std::ranges::sort(cards);
  const std::string driver = Card(report["system"]).text({"driver version"});
  for (const auto& [index, key] : cards) {
    Device device = read_card(Card(report[key]));
    device.index = index;
    device.driver_version = driver;
    const std::string identity = fmt::format("{} {}", index, device.uuid);
    devices.update(identity, std::move(device));
  }
}

void read(LineReader& lines, Evidence& evidence) {
  DeviceSet devices(lines);
  bool found = false;
  for (JsonObjects reports(lines); const auto report = reports.next(); found = true) read_report(*report, devices);
  if (!found) refuse_without_object(lines);
  devices.move_to(evidence);
}

}  // namespace

Format rocm_smi() { return {"rocm-smi --json", claims, read}; }

}  // namespace caravan::importers
