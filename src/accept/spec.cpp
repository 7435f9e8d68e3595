#include "accept/spec.h"

#include <algorithm>
#include <charconv>

#include "base/fields.h"
#include "base/files.h"
#include "base/format_version.h"

namespace caravan::accept {
namespace {

/// Empty unless the text starts with a number.
std::vector<int> version_numbers(std::string_view text) {
  std::vector<int> numbers;
  for (const std::string_view piece : split(text, '.')) {
    int number = 0;
    if (std::from_chars(piece.data(), piece.data() + piece.size(), number).ec != std::errc()) break;
    numbers.push_back(number);
  }
  return numbers;
}

std::string_view without_bound(std::string_view wanted) { return wanted.substr(wanted.starts_with(">=") ? 2 : 0); }

void read_versions(const Field& table, Spec& spec) {
  for (const char* const component : {"driver", "dcgm"}) {
    const Field field = table[component];
    if (!field.present()) continue;
    const std::string wanted(trim(field.text()));
    const std::string_view digits = trim(without_bound(wanted));
    if (version_numbers(digits).empty() || digits.find_first_not_of("0123456789.") != std::string_view::npos)
      field.refuse(R"(must be a version such as "550" or ">=550.54")");
    spec.versions[component] = wanted;
  }
}

void read_limits(const Field& file, Spec& spec) {
  for (const CheckKind& kind : check_kinds()) {
    if (kind.unit == Unit::None || kind.unit == Unit::Count) continue;
    const Field field = file[kind.unit == Unit::Time ? "ceilings" : "floors"][kind.name];
    if (!field.present()) continue;
    double& limit = spec.limits[std::string(kind.name)];
    switch (kind.unit) {
      case Unit::Time: limit = field.seconds().value(); break;
      case Unit::ByteRate: limit = field.bandwidth().value(); break;
      case Unit::FlopsRate: limit = field.flop_rate().value(); break;
      default: limit = field.number(0, kind.unit == Unit::Ratio ? 1 : 1e12);
    }
  }
}

void require(const std::string& name, Spec& spec) {
  if (std::ranges::count(spec.required, name) == 0) spec.required.push_back(name);
}

void read_required(const Field& list, Spec& spec) {
  std::vector<std::string> known;
  for (const Layer layer : all_values<Layer>()) known.emplace_back(name_of(layer));
  for (const CheckKind& kind : check_kinds()) known.emplace_back(kind.name);
  constexpr std::size_t kMostRequired = 1000;
  const std::vector<Field> items = list.items();
  if (items.size() > kMostRequired) list.refuse(fmt::format("may have at most {} entries", kMostRequired));
  for (const Field& item : items) {
    const std::string name = to_lower(trim(item.text()));
    // DCGM's tests change with its version.
    if (std::ranges::find(known, name) == known.end() && !name.starts_with("dcgm_")) {
      const std::string hint = suggestion(name, known);
      item.refuse(
          fmt::format("must name a layer or a check{}", hint.empty() ? fmt::format(": {}", join(known)) : hint));
    }
    require(name, spec);
  }
}

void require_what_is_stated(Spec& spec) {
  if (spec.nodes) require("node_count", spec);
  if (spec.gpus_per_node) require("gpu_count", spec);
  if (!spec.gpu.empty()) require("gpu_model", spec);
  for (const auto& [component, version] : spec.versions) require(component + "_version", spec);
  for (const auto& [name, limit] : spec.limits) require(name, spec);
}

void read_tolerance(const Field& table, Tolerance& tolerance) {
  tolerance.fail = table["fail"].number(0, 1, std::min(tolerance.fail, table["warn"].number(0, 1, 1)));
  tolerance.warn = table["warn"].number(tolerance.fail, 1, std::max(tolerance.warn, tolerance.fail));
}

std::optional<int> read_count(const Field& field) {
  return field.present() ? std::optional(static_cast<int>(field.integer({1, cluster::kMaxGpus}))) : std::nullopt;
}

}  // namespace

const std::vector<CheckKind>& check_kinds() {
  using enum Layer;
  using enum Unit;
  constexpr std::string_view kDevices = "a GPU that reports it, through NVML, nvidia-smi, rocm-smi or dcgm-exporter";
  static const std::vector<CheckKind> kKinds{{"node_count", Hardware, Count},
                                             {"gpu_count", Hardware, Count},
                                             {"gpu_model"},
                                             {"gpu_driver"},
                                             {"driver_version"},
                                             {"dcgm_version"},
                                             {"memory_pattern", Hardware, Count, "a live run"},
                                             {"gemm_checksum", Hardware, Count},
                                             {"gemm_agreement", Hardware, Count, "a live run"},
                                             {"gemm_speed", Hardware, FlopsRate},
                                             {"memory_speed", Hardware, ByteRate},
                                             {"ecc", Hardware, Count, kDevices},
                                             {"xid", Hardware, Count, "a kernel log, or the output of dcgm-exporter"},
                                             {"throttling", Hardware, Count, kDevices},
                                             {"link_state", Hardware, Count, kDevices},
                                             {"dcgm", Hardware, None, "the output of dcgmi diag -j"},
                                             {"all_reduce", Network, ByteRate, "two ranks, or a log of nccl-tests"},
                                             {"all_gather", Network, ByteRate},
                                             {"reduce_scatter", Network, ByteRate},
                                             {"alltoall", Network, ByteRate},
                                             {"broadcast", Network, ByteRate},
                                             {"reduce", Network, ByteRate},
                                             {"sendrecv", Network, ByteRate},
                                             {"wrong_values", Network, Count},
                                             {"pair_bandwidth", Network, ByteRate},
                                             {"slow_node", Network, ByteRate, "a live run"},
                                             {"slow_link", Network, ByteRate},
                                             {"bisection", Network, Ratio},
                                             {"storage_read", Storage, ByteRate, "a live run, or fio's JSON"},
                                             {"storage_write", Storage, ByteRate},
                                             {"small_files", Storage, Rate},
                                             {"training_loss", Training},
                                             {"step_time", Training, Time, "a live run"},
                                             {"checkpoint_restore", Training, None, "a live run"},
                                             {"scaling_efficiency", Training, Ratio},
                                             {"recovery_time", Training, Time},
                                             {"time_to_train", Training, Time},
                                             {"baseline"}};
  return kKinds;
}

bool satisfies(std::string_view version, std::string_view wanted) {
  const std::vector<int> least = version_numbers(without_bound(wanted));
  std::vector<int> found = version_numbers(version);
  found.resize(least.size());
  return wanted.starts_with(">=") ? found >= least : found == least;
}

Spec load_spec(const std::string& path) {
  const Field file = Field::parse_toml(read_text(path), path);
  require_version(file, 1);
  Spec spec{.nodes = read_count(file["nodes"]),
            .gpus_per_node = read_count(file["gpus_per_node"]),
            .gpu = file["gpu"].text("")};
  read_required(file["required"], spec);
  read_versions(file["versions"], spec);
  read_limits(file, spec);
  require_what_is_stated(spec);
  read_tolerance(file["tolerance"]["model"], spec.model);
  read_tolerance(file["tolerance"]["peers"], spec.peers);
  read_tolerance(file["tolerance"]["baseline"], spec.baseline);
  file.refuse_unknown_keys();
  return spec;
}

}  // namespace caravan::accept
