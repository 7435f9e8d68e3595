#include "cost/offers/catalog_report.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/names.h"
#include "base/report/sheet.h"
#include "base/report/table.h"

namespace caravan::offers {
namespace {

std::string age_text(Seconds age) {
  const auto hours = static_cast<std::int64_t>(age.value() / 3600);
  if (hours == 0) return "under an hour old";
  return (hours < 48 ? counted(hours, "hour") : counted(hours / 24, "day")) + " old";
}

int skipped_rows(const Catalog::Source& source) {
  int rows = 0;
  for (const auto& [reason, skipped] : source.skipped) rows += skipped.rows;
  return rows;
}

std::string warnings_text(const Catalog& catalog) {
  std::string text;
  for (const std::string& warning : catalog.warnings) text += "Warning: " + warning + '\n';
  return text;
}

std::optional<std::string> node_link(const Machine& machine) {
  return machine.cluster.gpus_per_node > 1 ? std::optional(machine.cluster.links.front().name) : std::nullopt;
}

/// Of a whole node.
std::optional<Bandwidth> network(const Machine& machine) {
  if (machine.most_nodes == 1) return std::nullopt;
  return machine.cluster.links.back().bandwidth * machine.cluster.gpus_per_node;
}

/// The numbers of a machine's assumptions in `notes`, which gains those that are new.
std::string footnotes(const Machine& machine, std::vector<std::string>& notes) {
  std::vector<int> numbers;
  for (const std::string& phrase : machine.assumed) {
    numbers.push_back(static_cast<int>(std::ranges::find(notes, phrase) - notes.begin()) + 1);
    if (numbers.back() > std::ssize(notes)) notes.push_back(phrase);
  }
  std::ranges::sort(numbers);
  return join(numbers, ",");
}

}  // namespace

std::string sources_text(const Catalog& catalog) {
  std::string text;
  for (const Catalog::Source& source : catalog.sources) {
    text += fmt::format("{}: {}, {} skipped, {}\n", printable(source.path), counted(source.rows, "row"),
                        skipped_rows(source), age_text(source.age));
    for (const auto& [reason, skipped] : source.skipped) {
      std::string_view example = skipped.example;
      if (example.starts_with(source.path + ", ")) example.remove_prefix(source.path.size() + 2);
      text += fmt::format("  {:>6}  {} ({})\n", skipped.rows, reason, printable(example));
    }
  }
  return text + warnings_text(catalog);
}

std::string sources_summary(const Catalog& catalog) {
  constexpr std::size_t kMostListed = 2;
  if (catalog.sources.size() <= kMostListed) return sources_text(catalog);
  std::int64_t rows = 0;
  std::int64_t skipped = 0;
  for (const Catalog::Source& source : catalog.sources) {
    rows += source.rows;
    skipped += skipped_rows(source);
  }
  return fmt::format(
      "{}: {}, {} skipped; the oldest is {}. `caravan offers` lists them, and why rows were skipped.\n{}",
      counted(std::ssize(catalog.sources), "file"), counted(rows, "row"), with_commas(skipped),
      age_text(std::ranges::max_element(catalog.sources, {}, &Catalog::Source::age)->age), warnings_text(catalog));
}

Json sources_json(const Catalog& catalog) {
  Json files = Json::list();
  for (const Catalog::Source& source : catalog.sources) {
    Json reasons = Json::list();
    for (const auto& [reason, skipped] : source.skipped) {
      reasons.push(Json::object({{"reason", reason}, {"rows", skipped.rows}, {"example", skipped.example}}));
    }
    files.push(Json::object({{"path", source.path},
                             {"examples", source.examples},
                             {"age_s", source.age},
                             {"rows", source.rows},
                             {"skipped_rows", skipped_rows(source)},
                             {"skipped", reasons}}));
  }
  return Json::object({{"files", files}, {"warnings", catalog.warnings}});
}

std::string offers_text(const Catalog& catalog, bool every_region) {
  Table table({"<Chip", "GPUs", "<Link", "Gb/s", "<Provider", "<Instance", "<Region", "<Market", "Node/h", "GPU/h",
               "<Assumed"});
  std::vector<std::string> notes;
  std::set<std::tuple<std::string_view, std::string_view, Market, const Machine*, std::optional<Seconds>>> shown;
  for (const Offer& offer : catalog.offers) {
    const Machine& machine = *offer.machine;
    const bool first = shown.emplace(offer.provider, offer.instance, offer.market, &machine, offer.commitment).second;
    if (!first && !every_region) continue;
    const int gpus = machine.cluster.gpus_per_node;
    const auto rate = network(machine);
    table.add({machine.chip, std::to_string(gpus), node_link(machine).value_or("-"),
               rate ? fmt::format("{:g}", rate->value() * 8e-9) : "-", printable(offer.provider),
               printable(offer.instance), printable(offer.region),
               std::string(name_of(offer.market)) + (offer.commitment ? ' ' + to_string(*offer.commitment) : ""),
               dollars(offer.price_per_hour), dollars(offer.price_per_hour / gpus), footnotes(machine, notes)});
  }
  std::string text = table.render() + '\n';
  if (!every_region && shown.size() < catalog.offers.size()) {
    text += fmt::format("The cheapest region of each instance is shown; --all lists {}.\n",
                        counted(std::ssize(catalog.offers), "offer"));
  }
  for (std::size_t i = 0; i < notes.size(); ++i) text += fmt::format("{:>2}  {}\n", i + 1, notes[i]);
  return text + (text.ends_with("\n\n") ? "" : "\n") + sources_text(catalog);
}

Json offers_json(const Catalog& catalog) {
  Json offers = Json::list();
  Json machines = Json::list();
  std::map<const Machine*, int> numbers;
  for (const Offer& offer : catalog.offers) {
    const Machine& machine = *offer.machine;
    const auto [number, is_new] = numbers.try_emplace(&machine, static_cast<int>(numbers.size()));
    if (is_new) {
      machines.push(Json::object({{"chip", machine.chip},
                                  {"gpus_per_node", machine.cluster.gpus_per_node},
                                  {"gpu_memory_bytes", machine.cluster.accelerator.memory},
                                  {"host_memory_bytes", machine.cluster.host_memory},
                                  {"node_link", node_link(machine)},
                                  {"network_bytes_per_s", network(machine)},
                                  {"assumed", machine.assumed}}));
    }
    offers.push(Json::object({{"provider", offer.provider},
                              {"instance", offer.instance},
                              {"accelerator", offer.accelerator},
                              {"region", offer.region},
                              {"zone", offer.zone},
                              {"market", name_of(offer.market)},
                              {"spot", offer.market == Market::Spot},
                              {"node_price_per_hour_usd", offer.price_per_hour},
                              {"commitment_s", offer.commitment},
                              {"nodes_available", offer.nodes_available},
                              {"machine", number->second}}));
  }
  Json answer = Json::object();
  answer.set("offers", std::move(offers)).set("machines", std::move(machines)).set("sources", sources_json(catalog));
  return answer;
}

std::string offers_csv(const Catalog& catalog) {
  Sheet sheet({"provider", "instance", "accelerator", "region", "zone", "market", "node_price_per_hour_usd",
               "commitment_s", "nodes_available", "chip", "gpus_per_node", "node_link", "network_bytes_per_s",
               "assumed"});
  for (const Offer& offer : catalog.offers) {
    const Machine& machine = *offer.machine;
    sheet.add({offer.provider, offer.instance, offer.accelerator, offer.region, offer.zone, name_of(offer.market),
               offer.price_per_hour, offer.commitment, offer.nodes_available, machine.chip,
               machine.cluster.gpus_per_node, node_link(machine), network(machine), join(machine.assumed, "; ")});
  }
  return sheet.text();
}

}  // namespace caravan::offers
