#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <pugixml.hpp>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "importers/evidence/benchmarks.h"
#include "importers/evidence/device_readers.h"
#include "importers/evidence/query_table.h"

namespace caravan::importers {
namespace {

// nvidia-smi -q -x

using Node = pugi::xml_node;

/// Drivers rename elements, so the first of several paths that says something.
std::string text_at(Node node, std::initializer_list<const char*> paths) {
  for (const char* path : paths) {
    const std::string_view text = trim(node.first_element_by_path(path).child_value());
    if (!text.empty() && to_lower(text) != "n/a" && !contains(text, "deprecated")) return as_name(text);
  }
  return {};
}

template <typename... Paths>
std::optional<double> number_at(Node node, Paths... paths) {
  return reading(text_at(node, {paths...}));
}

/// Whether any says "Yes"; nothing if none answers.
std::optional<bool> any_yes(Node node, std::initializer_list<const char*> paths) {
  std::optional<bool> answer;
  for (const char* path : paths) {
    const std::string text = to_lower(text_at(node, {path}));
    if (text == "yes") return true;
    if (text == "no") answer = false;
  }
  return answer;
}

/// Before Ampere errors are totalled by bits, and since then they are listed by memory.
std::optional<std::int64_t> ecc_errors(Node counts, const char* total, std::string_view kind) {
  std::optional<double> sum = number_at(counts, total);
  if (sum) return large_count(sum);
  for (const Node count : counts.children()) {
    const std::optional<double> value = reading(count.child_value());
    if (value && contains(count.name(), kind)) sum = sum.value_or(0) + *value;
  }
  return large_count(sum);
}

std::optional<std::vector<std::string>> throttling(Node gpu) {
  Node list = gpu.child("clocks_event_reasons");
  if (list.empty()) list = gpu.child("clocks_throttle_reasons");
  constexpr std::string_view kStem = "_reason_";
  std::vector<std::string> reasons;
  bool answered = false;
  for (const Node reason : list.children()) {
    const std::string_view name = reason.name();
    const std::string state = to_lower(trim(reason.child_value()));
    answered = answered || state.ends_with("active");
    if (state == "active" && reasons.size() < kMostReasons && contains(name, kStem) && !name.ends_with("gpu_idle"))
      reasons.push_back(as_name(importers::logs::after(name, kStem)));
  }
  return answered ? std::optional(reasons) : std::nullopt;
}

void read_faults(Node gpu, Device& device) {
  const Node counts = gpu.first_element_by_path("ecc_errors/volatile");
  device.ecc_corrected = ecc_errors(counts, "single_bit/total", "_correctable");
  device.ecc_uncorrected = ecc_errors(counts, "double_bit/total", "_uncorrectable");
  device.repair_pending = any_yes(
      gpu, {"remapped_rows/remapped_row_pending", "retired_pages/pending_retirement", "retired_pages/pending_blacklist",
            "ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending"});
  device.repair_failed = any_yes(gpu, {"remapped_rows/remapped_row_failure", "ecc_errors/unrepairable_memory",
                                       "ecc_errors/aggregate/sram_threshold_exceeded"});
  if (const auto action = text_at(gpu, {"gpu_recovery_action"}); to_lower(action) != "none")
    device.recovery_action = action;
  if (any_yes(gpu, {"gpu_reset_status/reset_required", "gpu_reset_status/drain_and_reset_recommended"}) == true)
    device.recovery_action = "Reset";
  for (const char* path : {"utilization/gpu_util", "temperature/gpu_temp", "product_name"}) {
    const std::string text = text_at(gpu, {path});
    if (contains(text, "is lost") || contains(text, "requires reset")) device.lost = text;
  }
}

Device read_gpu(Node gpu) {
  Device device;
  device.name = text_at(gpu, {"product_name"});
  device.uuid = text_at(gpu, {"uuid"});
  device.bus_id = as_name(gpu.attribute("id").value());
  device.utilization = scaled(number_at(gpu, "utilization/gpu_util"), 0.01);
  device.memory_used = in_bytes(number_at(gpu, "fb_memory_usage/used", "memory_usage/used"), kMiB);
  device.memory_total = in_bytes(number_at(gpu, "fb_memory_usage/total", "memory_usage/total"), kMiB);
  device.temperature_c = number_at(gpu, "temperature/gpu_temp");
  device.memory_temperature_c = number_at(gpu, "temperature/memory_temp");
  device.slowdown_temperature_c = number_at(gpu, "temperature/gpu_temp_slow_threshold");
  device.power_w = number_at(gpu, "gpu_power_readings/power_draw", "gpu_power_readings/average_power_draw",
                             "gpu_power_readings/instant_power_draw", "power_readings/power_draw");
  device.power_limit_w = number_at(gpu, "gpu_power_readings/current_power_limit", "gpu_power_readings/power_limit",
                                   "power_readings/enforced_power_limit", "power_readings/power_limit");
  device.clock_mhz = number_at(gpu, "clocks/sm_clock");
  device.most_clock_mhz = number_at(gpu, "max_clocks/sm_clock");
  device.throttling = throttling(gpu);
  const Node link = gpu.first_element_by_path("pci/pci_gpu_link_info");
  device.pcie_generation = small_count(number_at(link, "pcie_gen/current_link_gen"));
  device.pcie_width = small_count(number_at(link, "link_widths/current_link_width"));
  device.pcie_most_width = small_count(number_at(link, "link_widths/max_link_width"));
  for (const Node part : gpu.child("mig_devices").children("mig_device")) {
    device.mig_instances.push_back({small_count(number_at(part, "gpu_instance_id")).value_or(0),
                                    in_bytes(number_at(part, "fb_memory_usage/used"), kMiB),
                                    in_bytes(number_at(part, "fb_memory_usage/total"), kMiB)});
  }
  read_faults(gpu, device);
  return device;
}

void read_log(Node log, const std::string& file, DeviceSet& devices) {
  const std::string driver = text_at(log, {"driver_version", "kmd_version"});
  int index = 0;
  for (const Node gpu : log.children("gpu")) {
    Device device = read_gpu(gpu);
    if (device.mig_instances.size() > kMostInstances)
      throw InputError("{}: a GPU may have {} MIG instances at most", file, kMostInstances);
    device.index = index++;
    device.driver_version = driver;
    const std::string key = fmt::format("{} {} {}", device.index, device.bus_id, device.uuid);
    devices.update(key, std::move(device));
  }
}

/// One report's text. With --loop, or from several nodes, a file holds many.
class Report {
 public:
  bool empty() const { return text_.empty(); }

  void add(std::string_view line, const LineReader& lines) {
    if (text_.size() > kMaxTextBytes)
      throw InputError("{} is past the {} MiB that one report may have", lines.where(), kMaxTextBytes >> 20U);
    // The tree takes memory for each element, however short. A GPU has a few thousand.
    constexpr std::int64_t kMostParts = 2'000'000;
    parts_ += 1 + std::ranges::count(line, '<') + std::ranges::count(line, '=');
    if (parts_ > kMostParts)
      throw InputError("{} is past the {} lines and tags that one report may have", lines.where(), kMostParts);
    starts_.push_back(static_cast<std::ptrdiff_t>(text_.size()));
    places_.push_back(lines.where().substr(lines.name().size()));
    text_.append(line).push_back('\n');
  }

  void read(const std::string& file, DeviceSet& devices) const {
    pugi::xml_document document;
    const auto result = document.load_buffer(text_.data(), text_.size(), pugi::parse_default, pugi::encoding_utf8);
    if (result.status != pugi::status_ok) {
      const auto line = static_cast<std::size_t>(std::ranges::upper_bound(starts_, result.offset) - starts_.begin());
      throw InputError("{}{} is not well-formed XML: {}", file, places_.at(line - 1), result.description());
    }
    for (const Node log : document.children("nvidia_smi_log")) read_log(log, file, devices);
  }

 private:
  std::string text_;
  std::int64_t parts_ = 0;
  std::vector<std::ptrdiff_t> starts_;
  std::vector<std::string> places_;
};

bool claims_xml(std::string_view line) {
  return contains(line, "<nvidia_smi_log") || contains(line, "DOCTYPE nvidia_smi");
}

void read_xml(LineReader& lines, Evidence& evidence) {
  DeviceSet devices(lines);
  Report report;
  std::string label;
  bool open = false;
  while (const auto line = lines.next()) {
    if (note_lost(*line, devices)) continue;
    const std::size_t start = line->find("<nvidia_smi_log");
    open = open || start != std::string_view::npos || trim(*line).starts_with("<?xml");
    if (report.empty() && start == std::string_view::npos) continue;
    // Several nodes' lines may be mixed, and only their labels tell them apart.
    if (report.empty()) label = trim(line->substr(0, label_length(*line)));
    if (!trim(*line).starts_with(label)) {
      throw InputError("{} does not start with {}, as its report does; give each node's output in a file of its own",
                       lines.where(), quote(label));
    }
    report.add(report.empty() ? line->substr(start) : *line, lines);
    if (!contains(*line, "</nvidia_smi_log>")) continue;
    report.read(lines.name(), devices);
    report = {};
    open = false;
  }
  if (open) throw InputError("{} is the last line, and the report is cut off before </nvidia_smi_log>", lines.where());
  devices.move_to(evidence);
}

// nvidia-smi --query-gpu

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

void read_query(LineReader& lines, Evidence& evidence) {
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

// nvidia-smi nvlink --status

bool is_link(std::string_view line) {
  line = trim(line);
  return (line.starts_with("Link ") && (line.ends_with(" GB/s") || line.ends_with("<inactive>"))) ||
         contains(line, "all links are inActive");
}

void count_link(std::string_view line, const LineReader& lines, Device& device) {
  // It prints three decimals, and no link has thousands of GB/s.
  std::string figure(line.substr(line.find(':') + 1));
  std::ranges::replace(figure, ',', '.');
  const std::optional<double> rate = reading(figure);
  const bool up = rate > 0;
  constexpr int kMostLinks = 1000;
  if (device.nvlinks_up.value_or(0) + device.nvlinks_down.value_or(0) == kMostLinks)
    throw InputError("{} lists another link, but a GPU may have {} at most", lines.where(), kMostLinks);
  device.nvlinks_up = device.nvlinks_up.value_or(0) + (up ? 1 : 0);
  if (line.starts_with("Link ")) device.nvlinks_down = device.nvlinks_down.value_or(0) + (up ? 0 : 1);
  if (!up) return;
  const Bandwidth bandwidth(rate.value_or(0) * 1e9);
  device.slowest_nvlink = std::min(device.slowest_nvlink.value_or(bandwidth), bandwidth);
  device.fastest_nvlink = std::max(device.fastest_nvlink.value_or(bandwidth), bandwidth);
}

void read_links(LineReader& lines, Evidence& evidence) {
  constexpr std::string_view kUuid = " (UUID: ";
  DeviceSet devices(lines);
  Device* device = nullptr;
  while (const auto whole = lines.next()) {
    const std::string_view line = trim(*whole);
    const std::size_t uuid = line.find(kUuid);
    if (line.starts_with("GPU ") && uuid != std::string_view::npos && line.ends_with(')')) {
      device = &(devices[as_name(line)] = {});
      device->index = small_count(reading(line.substr(4))).value_or(0);
      const std::string_view title = line.substr(0, uuid);
      device->name = as_name(title.substr(title.find(':') + 1));
      device->uuid = as_name(line.substr(uuid + kUuid.size(), line.size() - uuid - kUuid.size() - 1));
    } else if (device != nullptr && is_link(line)) {
      count_link(line, lines, *device);
    } else if (line.starts_with("Link ") ||
               (lines.unterminated() && (line.starts_with('L') || line.starts_with('G')))) {
      throw InputError("{} is {}, which is cut off or not the state of a GPU's link", lines.where(), quote(line));
    } else if (note_lost(line, devices)) {
      device = nullptr;
    }
  }
  devices.move_to(evidence);
}

// nvidia-smi topo -m

constexpr int kMostGpus = 128;

/// The NVLinks between each two GPUs.
using Matrix = std::vector<std::vector<int>>;

using Cells = std::vector<std::string>;

/// In upper case, whichever separator a spreadsheet has put between them.
Cells cells_of(std::string_view line) {
  Cells cells;
  for (std::string_view word : untagged_words(line)) {
    // The label of `srun -l`.
    if (cells.empty() && word.ends_with(':')) continue;
    // A copy from a terminal may keep the codes that underline the header, without their escape character.
    if (contains(word, "[4m")) word = importers::logs::after(word, "[4m");
    std::string plain(word);
    for (char& c : plain)
      c = contains(";|\"", {&c, 1}) ? ',' : static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    for (const std::string_view cell : split(plain, ',')) {
      if (!cell.empty()) cells.emplace_back(cell);
    }
  }
  return cells;
}

bool is_gpu(std::string_view word) { return word.starts_with("GPU") && as_number(word.substr(3)); }

bool claims_topo(std::string_view line) {
  if (!contains(line, "GPU0") && !contains(line, "gpu0") && !contains(line, "Gpu0")) return false;
  const Cells words = cells_of(line);
  return words.size() > 1 && words[0] == "GPU0" && (words[1] == "GPU1" || contains(to_lower(line), "cpu affinity"));
}

std::vector<int> read_row(const Cells& words, int gpu, int gpus, const LineReader& lines) {
  if (std::ssize(words) <= gpus) throw InputError("{}: the row of GPU{} is cut off", lines.where(), gpu);
  std::vector<int> row;
  for (int peer = 0; peer < gpus; ++peer) {
    const std::string_view cell = words[peer + 1];
    const double links = cell.starts_with("NV") ? as_number(cell.substr(2)).value_or(0) : 0;
    const Words others = peer == gpu ? Words{"X"} : Words{"PIX", "PXB", "PHB", "NODE", "SYS", "SOC", "C2C"};
    if ((links < 1 || links > 1000 || peer == gpu) && std::ranges::count(others, cell) == 0)
      throw InputError("{}: {} is no connection between GPU{} and GPU{}", lines.where(), quote(cell), gpu, peer);
    row.push_back(static_cast<int>(links));
  }
  return row;
}

int reach(const Matrix& matrix, std::size_t from) {
  std::vector<std::size_t> reached{from};
  std::vector<bool> seen(matrix.size());
  seen[from] = true;
  for (std::size_t i = 0; i < reached.size(); ++i) {
    for (std::size_t peer = 0; peer < matrix.size(); ++peer) {
      if (matrix[reached[i]][peer] == 0 || seen[peer]) continue;
      seen[peer] = true;
      reached.push_back(peer);
    }
  }
  return static_cast<int>(reached.size());
}

void count_nvlinks(const Matrix& matrix, NodeTopology& node) {
  // No GPU has more. A row that adds up to more counts the same links again for each peer behind a switch.
  constexpr int kMostLinks = 18;
  node.nvlink_group = node.gpus;
  for (std::size_t gpu = 0; gpu < matrix.size(); ++gpu) {
    const std::vector<int>& row = matrix[gpu];
    const int sum = std::accumulate(row.begin(), row.end(), 0);
    const int links = sum > kMostLinks ? std::ranges::max(row) : sum;
    node.nvlinks = gpu == 0 ? links : std::min(node.nvlinks, links);
    node.nvlink_group = std::min(node.nvlink_group, reach(matrix, gpu));
    node.mesh = node.mesh || (sum <= kMostLinks && sum > std::ranges::max(row));
  }
}

/// Nothing if no other matrix starts.
std::optional<NodeTopology> read_matrix(LineReader& lines) {
  NodeTopology node;
  Matrix matrix;
  while (const auto line = lines.next()) {
    const Cells words = cells_of(*line);
    if (node.gpus == 0 && claims_topo(*line)) {
      node.source = lines.where();
      const auto nics = std::ranges::find_if_not(words, is_gpu);
      node.gpus = static_cast<int>(nics - words.begin());
      node.nics = static_cast<int>(std::find(nics, words.end(), "CPU") - nics);
      if (node.gpus > kMostGpus) throw InputError("{}: a node may have at most {} GPUs", lines.where(), kMostGpus);
    } else if (node.gpus > 0 && !words.empty() && words[0] == fmt::format("GPU{}", matrix.size())) {
      matrix.push_back(read_row(words, static_cast<int>(matrix.size()), node.gpus, lines));
      if (std::ssize(matrix) < node.gpus) continue;
      count_nvlinks(matrix, node);
      return node;
    }
  }
  if (node.gpus == 0) return std::nullopt;
  throw InputError("{}: the matrix is cut off after {} of {}", lines.where(), matrix.size(), counted(node.gpus, "GPU"));
}

/// A file may hold the matrices of many nodes. Of those that are alike, the first stands for all.
void read_topo(LineReader& lines, Evidence& evidence) {
  constexpr std::size_t kMostKinds = 1000;
  std::set<std::tuple<int, int, int, int, bool>> kinds;
  try {
    while (auto node = read_matrix(lines)) {
      if (kinds.empty()) node->source = lines.name();
      if (kinds.emplace(node->gpus, node->nics, node->nvlink_group, node->nvlinks, node->mesh).second)
        evidence.node_topologies.push_back(*node);
      if (kinds.size() > kMostKinds)
        throw InputError("{}: a file may hold {} different matrices at most", lines.where(), kMostKinds);
    }
  } catch (const InputError& error) {
    if (kinds.empty()) throw;
    add_warning(fmt::format("{}; the matrices from there on are not read", error.what()), evidence);
  }
}

}  // namespace

Format nvidia_smi_xml() { return {"nvidia-smi -q -x", claims_xml, read_xml}; }

Format nvidia_smi_csv() { return {"nvidia-smi --query-gpu", QueryTable::is_header, read_query}; }

Format nvlink_status() { return {"nvidia-smi nvlink --status", is_link, read_links}; }

Format gpu_matrix_format() { return {"nvidia-smi topo", claims_topo, read_topo}; }

}  // namespace caravan::importers
