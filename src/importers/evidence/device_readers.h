#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "importers/evidence/format.h"

namespace caravan::importers {

Format nvidia_smi_xml();
Format nvidia_smi_csv();
Format nvlink_status();
Format rocm_smi();
Format dcgm_exporter();
Format kernel_log();
/// What nvidia-smi prints of a lost GPU, where no report or table stands beside it.
Format lost_gpus();

/// The number that starts "67.03 W", "67,03 W" or "16x". Words such as "N/A" give none, and so does what no sensor
/// could read.
std::optional<double> reading(std::string_view text);
std::optional<double> scaled(std::optional<double> value, double factor);
std::optional<Bytes> in_bytes(std::optional<double> value, Bytes unit);
/// None if it is negative or does not fit.
std::optional<int> small_count(std::optional<double> value);
std::optional<std::int64_t> large_count(std::optional<double> value);

/// For one GPU. NVML has a bit for each reason to hold a clock down, and MIG makes seven instances at most.
inline constexpr std::size_t kMostReasons = 64;
inline constexpr std::size_t kMostInstances = 64;

/// The GPUs of one file, which may hold many readings of each.
class DeviceSet {
 public:
  static constexpr std::size_t kMostDevices = 200'000;

  explicit DeviceSet(const LineReader& lines) : lines_(lines) {}

  /// A new one is numbered by its place in the file.
  Device& operator[](const std::string& key);
  /// Takes the place of an earlier reading, whose faults are kept.
  void update(const std::string& key, Device device);
  /// A file without a GPU is refused.
  void move_to(Evidence& evidence);

 private:
  const LineReader& lines_;
  std::map<std::string, std::size_t> places_;
  std::vector<Device> devices_;
};

/// Whether NVIDIA's or AMD's kernel driver wrote this line.
bool is_from_gpu_driver(std::string_view line);

/// The first, such as "0000:3b:00.0" or "0000:3b:00"; empty if there is none.
std::string_view pci_address(std::string_view line);

/// nvidia-smi prints a line in place of a GPU that has fallen off the bus. Returns whether this is one.
bool note_lost(std::string_view line, DeviceSet& devices);

/// A list of links completes another file's reading of the same GPU.
void merge_link_lists(std::vector<Device>& devices);

/// For a format whose last line cannot show whether it is whole.
void warn_if_unterminated(const LineReader& lines, Evidence& evidence);

}  // namespace caravan::importers
