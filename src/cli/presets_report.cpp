#include "cli/presets_report.h"

#include "base/presets.h"
#include "base/report/table.h"
#include "cluster/cluster_file.h"
#include "framework/framework.h"
#include "model/config.h"
#include "model/totals.h"

namespace caravan::cli {
namespace {

/// One figure of a preset, for people and for programs.
struct Fact {
  std::string heading;
  std::string text;
  std::string_view key;
  Json value;
};

// Each reads the preset's own text, since a file of that name in the working folder would win over it.

std::vector<Fact> model_facts(const std::string& name, std::string_view text) {
  const model::Model model = model::read_model({Field::parse_json(text, name), name});
  const model::ParameterCount count = model::count_parameters(model);
  const auto in_billions = [](std::int64_t value) { return fmt::format("{:.3f}B", static_cast<double>(value) / 1e9); };
  return {{"Parameters", in_billions(count.total), "parameters", count.total},
          {"Active", in_billions(count.active), "active_parameters", count.active},
          {"Layers", std::to_string(model.layers.size()), "layers", static_cast<int>(model.layers.size())},
          {"Experts", model.experts() > 0 ? std::to_string(model.experts()) : "", "experts", model.experts()}};
}

std::vector<Fact> cluster_facts(const std::string& name, std::string_view text) {
  const cluster::Cluster cluster = cluster::parse_cluster(text, name);
  std::vector<std::string> phrases;
  Json links = Json::list();
  for (const cluster::Link& link : cluster.links) {
    phrases.push_back(fmt::format("{} {}", link.name, to_string(link.bandwidth)));
    links.push(Json::object({{"name", link.name}, {"bandwidth_bytes_per_s", link.bandwidth}}));
  }
  return {{"<Accelerator", cluster.accelerator.name, "accelerator", cluster.accelerator.name},
          {"A node", std::to_string(cluster.gpus_per_node), "gpus_per_node", cluster.gpus_per_node},
          {"<Links, for each GPU", join(phrases), "links", links}};
}

std::vector<Fact> accelerator_facts(const std::string& name) {
  const std::string node = fmt::format("version = 1\ngpus_per_node = 1\ngpus = 1\naccelerator.base = '{}'", name);
  const cluster::Accelerator chip = cluster::parse_cluster(node, name).accelerator;
  const bool has_bf16 = chip.peak.contains(cluster::Precision::Bf16);
  const FlopRate peak = chip.peak.at(has_bf16 ? cluster::Precision::Bf16 : cluster::Precision::Fp16);
  return {{"Memory", to_string(chip.memory), "memory_bytes", chip.memory},
          {"16-bit peak", to_string(peak), "peak_flops_per_s", peak},
          {"<Speed", chip.backed ? "backed by runs" : "from its data sheet", "backed", chip.backed}};
}

std::vector<Fact> framework_facts(const std::string& name, std::string_view text) {
  std::vector<std::string> schedules;
  for (const layout::ScheduleKind kind : framework::parse_framework(text, name).rules.schedules)
    schedules.emplace_back(name_of(kind));
  return {{"<Pipeline schedules", join(schedules), "schedules", schedules}};
}

std::vector<Fact> facts_of(PresetKind kind, const std::string& name) {
  const std::string_view text = find_preset(name_of(kind), name).value();
  if (kind == PresetKind::Models) return model_facts(name, text);
  if (kind == PresetKind::Clusters) return cluster_facts(name, text);
  return kind == PresetKind::Accelerators ? accelerator_facts(name) : framework_facts(name, text);
}

std::string table_of(PresetKind kind) {
  constexpr std::array<std::string_view, 4> kTitles{"Models, for MODEL", "Clusters, for --cluster",
                                                    "Accelerators, for a cluster file's accelerator.base",
                                                    "Frameworks, for --framework"};
  std::optional<Table> table;
  for (const std::string& name : preset_names(name_of(kind))) {
    std::vector<std::string> headings{"<Name"};
    std::vector<std::string> cells{name};
    for (const Fact& fact : facts_of(kind, name)) {
      headings.push_back(fact.heading);
      cells.push_back(fact.text);
    }
    if (!table) table.emplace(headings);
    table->add(cells);
  }
  return fmt::format("{}\n{}", kTitles.at(static_cast<std::size_t>(kind)), table.value().render());
}

}  // namespace

std::string presets_text(const std::vector<PresetKind>& kinds) {
  std::vector<std::string> tables;
  tables.reserve(kinds.size());
  for (const PresetKind kind : kinds) tables.push_back(table_of(kind));
  return join(tables, "\n");
}

Json presets_json(const std::vector<PresetKind>& kinds) {
  Json answer = Json::object();
  for (const PresetKind kind : kinds) {
    Json list = Json::list();
    for (const std::string& name : preset_names(name_of(kind))) {
      Json entry = Json::object({{"name", name}});
      for (const Fact& fact : facts_of(kind, name)) entry.set(fact.key, fact.value);
      list.push(entry);
    }
    answer.set(name_of(kind), list);
  }
  return answer;
}

}  // namespace caravan::cli
