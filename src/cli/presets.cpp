#include "base/presets.h"

#include <algorithm>
#include <array>

#include "cli/commands.h"
#include "cli/typed_command.h"
#include "cluster/cluster_file.h"
#include "framework/framework.h"
#include "model/config.h"
#include "model/totals.h"
#include "serving/engine.h"

namespace caravan::cli {
namespace {

/// The folders of presets/ whose files users name.
constexpr auto kKinds =
    std::to_array<std::string_view>({"models", "clusters", "accelerators", "frameworks", "engines"});

// Each row reads the preset's own text, since a file of that name in the working folder would win over it.

struct ModelPreset {
  static constexpr std::string_view kKind = "models";
  ModelPreset(const std::string& preset, std::string_view text)
      : name(preset), model(model::read_model({Field::parse_json(text, preset), preset})) {}

  std::string name;
  model::Model model;
};

void list_columns(Columns<ModelPreset>& columns) {
  const auto in_billions = [](double count) { return fmt::format("{:.3f}B", count / 1e9); };
  columns.add("name", "Name", &ModelPreset::name);
  columns.add("parameters", "Parameters", [](const auto& row) { return count_parameters(row.model).total; })
      .format(in_billions);
  columns.add("active_parameters", "Active", [](const auto& row) { return count_parameters(row.model).active; })
      .format(in_billions);
  columns.add("layers", "Layers", [](const auto& row) { return row.model.layer_count(); });
  columns.add("experts", "Experts", [](const auto& row) { return row.model.experts(); }).format([](double count) {
    return count > 0 ? fmt::format("{}", count) : "";
  });
}

struct LinkRate {
  std::string name;
  Bandwidth bandwidth;
};

void list_columns(Columns<LinkRate>& columns) {
  columns.add("name", &LinkRate::name);
  columns.add("bandwidth_bytes_per_s", &LinkRate::bandwidth);
}

struct ClusterPreset {
  static constexpr std::string_view kKind = "clusters";
  ClusterPreset(const std::string& preset, std::string_view text)
      : name(preset), cluster(cluster::parse_cluster(text, preset)) {
    for (const cluster::Link& link : cluster.links) links.push_back({link.name, link.bandwidth});
  }

  std::string name;
  cluster::Cluster cluster;
  std::vector<LinkRate> links;
};

void list_columns(Columns<ClusterPreset>& columns) {
  columns.add("name", "Name", &ClusterPreset::name);
  columns.add("accelerator", "Accelerator", [](const auto& row) { return row.cluster.accelerator.name; });
  columns.add("gpus_per_node", "A node", [](const auto& row) { return row.cluster.gpus_per_node; });
  columns.add("links", "<Links, for each GPU", &ClusterPreset::links).shown([](const ClusterPreset& row) {
    std::vector<std::string> phrases;
    phrases.reserve(row.links.size());
    for (const auto& [name, bandwidth] : row.links) phrases.push_back(fmt::format("{} {}", name, to_string(bandwidth)));
    return join(phrases);
  });
}

struct AcceleratorPreset {
  static constexpr std::string_view kKind = "accelerators";
  AcceleratorPreset(const std::string& preset, std::string_view /*text*/)
      : name(preset), chip(cluster::preset_accelerator(preset)) {}

  std::string name;
  cluster::Accelerator chip;
};

void list_columns(Columns<AcceleratorPreset>& columns) {
  using cluster::Precision;
  columns.add("name", "Name", &AcceleratorPreset::name);
  columns.add("memory_bytes", "Memory", [](const auto& row) { return row.chip.memory; });
  columns.add("peak_flops_per_s", "16-bit peak", [](const auto& row) {
    return row.chip.peak.at(row.chip.peak.contains(Precision::Bf16) ? Precision::Bf16 : Precision::Fp16);
  });
  columns.add("backed", "<Speed", [](const auto& row) { return row.chip.backed; }).shown([](const auto& row) {
    return row.chip.backed ? "backed by runs" : "from its data sheet";
  });
}

struct FrameworkPreset {
  static constexpr std::string_view kKind = "frameworks";
  FrameworkPreset(const std::string& preset, std::string_view text)
      : name(preset), schedules(framework::parse_framework(text, preset).rules.schedules) {}

  std::string name;
  std::vector<layout::ScheduleKind> schedules;
};

void list_columns(Columns<FrameworkPreset>& columns) {
  columns.add("name", "Name", &FrameworkPreset::name);
  columns.add("schedules", "<Pipeline schedules", &FrameworkPreset::schedules).shown([](const auto& row) {
    return join_names(row.schedules);
  });
}

struct EnginePreset {
  static constexpr std::string_view kKind = "engines";
  EnginePreset(const std::string& preset, std::string_view /*text*/) : engine(serving::load_engine(preset, {})) {}

  serving::Engine engine;
};

void list_columns(Columns<EnginePreset>& columns) {
  columns.add("name", "Name", [](const auto& row) { return row.engine.name; });
  columns.add("mixes_prefill", "<Prompts", [](const auto& row) { return row.engine.mixes_prefill; })
      .shown([](const auto& row) { return row.engine.mixes_prefill ? "share steps with decoding" : "pause decoding"; });
}

struct PresetFile {
  std::string_view kind;
  std::string name;
  std::string_view text;
};

void list_columns(Columns<PresetFile>& columns) {
  columns.add("kind", &PresetFile::kind);
  columns.add("name", &PresetFile::name);
  columns.add("text", &PresetFile::text);
}

/// The lists that were asked for, or one file.
struct Presets {
  std::optional<std::vector<ModelPreset>> models;
  std::optional<std::vector<ClusterPreset>> clusters;
  std::optional<std::vector<AcceleratorPreset>> accelerators;
  std::optional<std::vector<FrameworkPreset>> frameworks;
  std::optional<std::vector<EnginePreset>> engines;
  std::optional<PresetFile> file;
};

void list_columns(Columns<Presets>& columns) {
  columns.add("models", &Presets::models).omit_null();
  columns.add("clusters", &Presets::clusters).omit_null();
  columns.add("accelerators", &Presets::accelerators).omit_null();
  columns.add("frameworks", &Presets::frameworks).omit_null();
  columns.add("engines", &Presets::engines).omit_null();
  columns.include(&Presets::file);
}

void compose(Document& document, const Presets& presets) {
  const auto show = [&](const char* title, const auto& rows) {
    if (rows) document.section("", title).table(Table::of(*rows));
  };
  show("Models, for MODEL", presets.models);
  show("Clusters, for --cluster", presets.clusters);
  show("Accelerators, for a cluster file's accelerator.base", presets.accelerators);
  show("Frameworks, for --framework", presets.frameworks);
  show("Engines, for --engine", presets.engines);
  if (presets.file) document.section().say(std::string(presets.file->text));
}

std::vector<std::string> kinds_and_presets() {
  std::vector<std::string> known;
  for (const std::string_view kind : kKinds) {
    known.emplace_back(kind);
    for (const std::string& name : preset_names(kind)) known.push_back(name);
  }
  return known;
}

/// A few names are both a cluster and its accelerator, so a name may be led by its kind: accelerators/rtx4090.
PresetFile find_file(const std::string& typed) {
  for (const std::string_view kind : kKinds) {
    const std::string name = typed.starts_with(fmt::format("{}/", kind)) ? typed.substr(kind.size() + 1) : typed;
    if (const auto text = find_preset(kind, name)) return {kind, name, *text};
  }
  const std::string hint = suggestion(typed, kinds_and_presets());
  throw InputError("there is no preset {}{}", quote(typed), hint.empty() ? "; caravan presets lists them" : hint);
}

/// Nothing if another kind is wanted.
template <typename Preset>
std::optional<std::vector<Preset>> listed(const std::optional<std::string>& wanted) {
  if (wanted && *wanted != Preset::kKind) return std::nullopt;
  std::vector<Preset> rows;
  for (const std::string& name : preset_names(Preset::kKind))
    rows.emplace_back(name, find_preset(Preset::kKind, name).value());
  return rows;
}

struct PresetsRequest {
  std::optional<std::string> name;
  Output output;
};

void list_settings(Settings& settings, PresetsRequest& request) {
  settings.group("Options");
  settings
      .add("NAME", request.name, "NAME",
           "Only the models, clusters, accelerators, frameworks or engines; or one preset, to print its file")
      .choices(kinds_and_presets());
  request.output.list_json(settings);
}

Presets run_presets(const PresetsRequest& request) {
  const auto name = request.name ? std::optional(to_lower(*request.name)) : std::nullopt;
  if (name && std::ranges::count(kKinds, *name) == 0) return {.file = find_file(*name)};
  return {listed<ModelPreset>(name), listed<ClusterPreset>(name), listed<AcceleratorPreset>(name),
          listed<FrameworkPreset>(name), listed<EnginePreset>(name)};
}

}  // namespace

Command presets_command() {
  return command("presets", "List the built-in models, clusters, accelerators, frameworks and engines",
                 "caravan presets dgx-h100 > ours.toml", run_presets);
}

}  // namespace caravan::cli
