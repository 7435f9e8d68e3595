#include <algorithm>
#include <cctype>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/device_readers.h"
#include "importers/evidence/format.h"
#include "importers/evidence/json_objects.h"

namespace caravan::importers {
namespace {

// The metrics of dcgm-exporter.

constexpr std::string_view kPrefix = "DCGM_FI_";

/// A line of Prometheus's text format.
struct Sample {
  std::string_view metric;
  std::map<std::string, std::string> labels;
  std::optional<double> value;
};

/// DCGM says "no value" with the top 16 codes of 32 or 64 bits, or with 2^47 and a little in a double.
bool is_blank(double value) {
  const auto within_16_of = [&](double first) { return value >= first && value < first + 16; };
  return within_16_of(0x7ffffff0) || within_16_of(0x1p47);
}

std::optional<Sample> parse(std::string_view line) {
  Sample sample;
  std::size_t at = line.find_first_of("{ \t");
  if (at == std::string_view::npos) return std::nullopt;
  sample.metric = line.substr(kPrefix.size(), at - kPrefix.size());
  if (line[at] == '{') {
    while ((at = line.find_first_not_of(", ", at + 1)) < line.size() && line[at] != '}') {
      const std::size_t equals = line.find("=\"", at);
      if (equals == std::string_view::npos) return std::nullopt;
      std::string& value = sample.labels[to_lower(line.substr(at, equals - at))];
      for (at = equals + 2; at < line.size() && line[at] != '"'; ++at) {
        const bool escaped = line[at] == '\\' && at + 1 < line.size();
        if (escaped) ++at;
        value += escaped && line[at] == 'n' ? '\n' : line[at];
      }
      value = as_name(value);
    }
    if (at >= line.size()) return std::nullopt;
  }
  const std::string_view value = trim(line.substr(at + 1));
  if (value.empty()) return std::nullopt;
  // The format has no groups of digits, so a comma is a decimal mark.
  std::string figure(value);
  std::ranges::replace(figure, ',', '.');
  if (std::ranges::count(figure, '.') > 1) return std::nullopt;
  sample.value = reading(figure);
  if (sample.value && is_blank(*sample.value)) sample.value.reset();
  return sample;
}

/// The exporter gives no total unless asked, so it is the sum of these.
struct Framebuffer {
  std::optional<double> used, free, reserved, total;

  bool take(const Sample& sample) {
    if (!sample.metric.starts_with("DEV_FB_")) return false;
    if (sample.metric == "DEV_FB_USED") used = sample.value;
    if (sample.metric == "DEV_FB_FREE") free = sample.value;
    if (sample.metric == "DEV_FB_RESERVED") reserved = sample.value;
    if (sample.metric == "DEV_FB_TOTAL") total = sample.value;
    return true;
  }

  std::optional<Bytes> size() const {
    return in_bytes(!total && used && free ? *used + *free + reserved.value_or(0) : total, kMiB);
  }
};

void take(std::string_view metric, double value, Device& device) {
  if (metric == "DEV_GPU_UTIL") device.utilization = value / 100;
  if (metric == "PROF_PIPE_TENSOR_ACTIVE") device.tensor_activity = value;
  if (metric == "DEV_GPU_TEMP") device.temperature_c = value;
  // Memory without a sensor reads 0.
  if (metric == "DEV_MEMORY_TEMP" && value > 0) device.memory_temperature_c = value;
  if (metric == "DEV_SLOWDOWN_TEMP" && value > 0) device.slowdown_temperature_c = value;
  if (metric == "DEV_POWER_USAGE") device.power_w = value;
  if (metric == "DEV_ENFORCED_POWER_LIMIT" || metric == "DEV_POWER_MGMT_LIMIT") device.power_limit_w = value;
  if (metric == "DEV_TOTAL_ENERGY_CONSUMPTION") device.energy_j = value / 1e3;
  if (metric == "DEV_SM_CLOCK") device.clock_mhz = value;
  if (metric == "DEV_MAX_SM_CLOCK") device.most_clock_mhz = value;
  if (metric == "DEV_CLOCK_THROTTLE_REASONS" || metric == "DEV_CLOCKS_EVENT_REASONS")
    device.throttling = throttling_of(static_cast<std::uint64_t>(large_count(value).value_or(0)));
  if (metric == "DEV_ECC_SBE_VOL_TOTAL") device.ecc_corrected = large_count(value);
  if (metric == "DEV_ECC_DBE_VOL_TOTAL") device.ecc_uncorrected = large_count(value);
  if (metric == "DEV_ROW_REMAP_PENDING" || metric == "DEV_RETIRED_PENDING")
    device.repair_pending = device.repair_pending.value_or(false) || value > 0;
  if (metric == "DEV_ROW_REMAP_FAILURE") device.repair_failed = value > 0;
  if (metric == "DEV_XID_ERRORS" && (value > 0 || !device.last_xid)) device.last_xid = small_count(value);
  if (metric == "DEV_PCIE_LINK_GEN") device.pcie_generation = small_count(value);
  if (metric == "DEV_PCIE_LINK_WIDTH") device.pcie_width = small_count(value);
  if (metric == "DEV_PCIE_MAX_LINK_WIDTH") device.pcie_most_width = small_count(value);
}

/// With MIG, the framebuffer is an instance's, and the other readings are the whole GPU's.
void take_instance(int id, const Framebuffer& memory, const LineReader& lines, Device& device) {
  auto& instances = device.mig_instances;
  std::erase_if(instances, [&](const MigInstance& instance) { return instance.id == id; });
  if (instances.size() == kMostInstances)
    throw InputError("{} starts another MIG instance, but a GPU may have {} at most", lines.where(), kMostInstances);
  instances.push_back({id, in_bytes(memory.used, kMiB), memory.size()});
}

bool claims_metrics(std::string_view line) {
  line = trim(line);
  return line.starts_with("# HELP DCGM_FI_") || (line.starts_with(kPrefix) && contains(line, "{"));
}

void read_metrics(LineReader& lines, Evidence& evidence) {
  DeviceSet devices(lines);
  std::map<std::pair<std::string, std::optional<int>>, Framebuffer> memories;
  while (const auto whole = lines.next()) {
    warn_if_unterminated(lines, evidence);
    const std::string_view line = trim(*whole);
    if (!line.starts_with(kPrefix)) continue;
    std::optional<Sample> sample = parse(line);
    if (!sample) throw InputError("{} is cut off, or is not a metric with its labels and a value", lines.where());
    auto& labels = sample->labels;
    // NVSwitches and CPUs have metrics too.
    if (labels["gpu"].empty() && labels["uuid"].empty()) continue;
    const std::string key = fmt::format("{} {} {}", labels["hostname"], labels["gpu"], labels["uuid"]);
    Device& device = devices[key];
    device.index = small_count(reading(labels["gpu"])).value_or(device.index);
    for (const auto& [label, member] : {std::pair{"hostname", &Device::host},
                                        {"uuid", &Device::uuid},
                                        {"modelname", &Device::name},
                                        {"pci_bus_id", &Device::bus_id},
                                        {"dcgm_fi_driver_version", &Device::driver_version}}) {
      if (!labels[label].empty()) device.*member = labels[label];
    }
    const std::optional<int> instance = small_count(reading(labels["gpu_i_id"]));
    Framebuffer& memory = memories[{key, instance}];
    if (!memory.take(*sample) && sample->value) take(sample->metric, *sample->value, device);
    if (instance) {
      take_instance(*instance, memory, lines, device);
    } else {
      device.memory_used = in_bytes(memory.used, kMiB);
      device.memory_total = memory.size();
    }
  }
  devices.move_to(evidence);
}

// The report of dcgmi diag.

// The root key changed in DCGM 4.
bool claims_diag(std::string_view line) {
  return contains(line, R"("DCGM GPU Diagnostic")") || contains(line, R"("DCGM Diagnostic")");
}

/// DCGM has given its warnings as one text, as a list of texts and as a list of objects.
std::vector<std::string> warnings_of(const Field& result) {
  const Field warnings = result["warnings"];
  if (!warnings.present()) return {};
  std::vector<std::string> texts;
  for (const Field& warning : warnings.is_list() ? warnings.items() : std::vector{warnings})
    texts.push_back(plain(warning.is_table() ? warning["warning"] : warning));
  return texts;
}

Status status_of(const Field& field) {
  const std::string word = to_lower(field.text());
  if (word.starts_with("pass")) return Status::Pass;
  if (word.starts_with("warn")) return Status::Warn;
  if (word.starts_with("fail")) return Status::Fail;
  if (!word.starts_with("skip") && word != "not run") field.refuse("must be Pass, Warn, Fail, Skip or Not Run");
  return Status::Skipped;
}

std::string check_name(std::string_view test) {
  std::string name = "dcgm_";
  for (const char c : to_lower(test)) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
      name += c;
    } else if (name.back() != '_') {
      name += '_';
    }
  }
  return name;
}

Check judge_test(const Field& test, const std::string& file) {
  const auto about_persistence = [](const std::string& text) { return contains(to_lower(text), "persistence mode"); };
  const std::string title = test["name"].text();
  std::vector<Field> results = test["results"].items();
  // DCGM 4's summary mostly repeats the worst result, without the reason for it.
  if (const Field summary = test["test_summary"]; summary.present()) {
    const auto repeated = [&](const Field& result) {
      return status_of(result["status"]) == status_of(summary["status"]);
    };
    if (summary["warnings"].present() || std::ranges::none_of(results, repeated)) results.push_back(summary);
  }

  std::map<Status, std::vector<std::string>> gpus;
  std::vector<std::string> reasons;
  for (const Field& result : results) {
    Status status = status_of(result["status"]);
    const std::vector<std::string> warnings = warnings_of(result);
    for (const std::string& warning : warnings) {
      if (reasons.size() < 4 && std::ranges::find(reasons, warning) == reasons.end()) reasons.push_back(warning);
    }
    const std::string gpu = plain(result.any_of({"entity_id", "gpu_id", "gpu_ids"}));
    // Persistence mode is a setting, and DCGM fails a healthy GPU for it.
    const bool setting =
        about_persistence(title) || (!warnings.empty() && std::ranges::all_of(warnings, about_persistence));
    if ((status == Status::Fail && setting) || (status == Status::Pass && !warnings.empty())) status = Status::Warn;
    std::vector<std::string>& alike = gpus[status];
    if (!gpu.empty()) alike.push_back(gpu);
  }

  Check check{.name = check_name(title), .detail = "DCGM gives no result", .qualifier = file};
  if (gpus.empty()) return check;
  const auto& [worst, where] = *gpus.rbegin();
  constexpr std::array kVerbs{"passed", "was skipped", "warns", "failed"};
  check.status = worst;
  check.detail = fmt::format("{} {}", title, kVerbs.at(static_cast<std::size_t>(worst)));
  if (!where.empty()) check.detail += fmt::format(" on GPU {}", join(where));
  if (worst == Status::Warn && about_persistence(title))
    reasons.emplace_back("a setting; nvidia-smi -pm 1 turns it on");
  if (!reasons.empty()) check.detail += fmt::format(": {}", join(reasons, "; "));
  return check;
}

void add_version(const char* component, const Field& field, Evidence& evidence) {
  constexpr std::size_t kMostVersions = 1000;
  std::pair<std::string, std::string> version(component, as_name(plain(field)));
  if (std::ranges::count(evidence.versions, version) > 0) return;
  if (evidence.versions.size() == kMostVersions)
    throw InputError("{}: the files may name {} versions at most", field.where(), kMostVersions);
  evidence.versions.push_back(std::move(version));
}

void read_diagnostic(const Field& file, const LineReader& lines, Evidence& evidence) {
  const Field report = file.any_of({"DCGM Diagnostic", "DCGM GPU Diagnostic"});
  for (const Field& category : report["test_categories"].items()) {
    for (const Field& test : category["tests"].items()) add_verdict(judge_test(test, lines.name()), lines, evidence);
  }
  for (const Field& table : {file, report, file["metadata"]}) {
    if (table["version"].present()) add_version("dcgm", table["version"], evidence);
    if (const Field driver = table["Driver Version Detected"]; driver.present())
      add_version("driver", driver, evidence);
    if (const Field error = table["runtime_error"]; error.present()) {
      add_verdict({.name = "dcgm",
                   .status = Status::Fail,
                   .detail = fmt::format("the diagnostic broke off: {}", plain(error)),
                   .qualifier = lines.name()},
                  lines, evidence);
    }
  }
}

/// One file may hold the reports of many nodes.
void read_diag(LineReader& lines, Evidence& evidence) {
  const std::size_t before = evidence.verdicts.size();
  bool found = false;
  for (JsonObjects files(lines); const auto file = files.next(); found = true) read_diagnostic(*file, lines, evidence);
  if (!found) refuse_without_object(lines);
  if (evidence.verdicts.size() == before)
    evidence.verdicts.push_back({.name = "dcgm", .detail = "the report holds no test", .qualifier = lines.name()});
}

}  // namespace

Format dcgm_exporter() { return {"dcgm-exporter", claims_metrics, read_metrics}; }

Format dcgm_diag() { return {"dcgmi diag", claims_diag, read_diag}; }

}  // namespace caravan::importers
