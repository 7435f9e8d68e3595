#include "cost/offers/report.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/report/csv.h"

namespace caravan::offers {

static void list_columns(Columns<Machine>& columns) {
  columns.name("Machine");
  const auto link = [](const Machine& machine) {
    return machine.cluster.gpus_per_node > 1 ? &machine.cluster.links.front().name : nullptr;
  };
  const auto network = [](const Machine& machine) -> std::optional<Bandwidth> {
    if (machine.most_nodes == 1) return std::nullopt;
    return machine.cluster.links.back().bandwidth * machine.cluster.gpus_per_node;
  };
  columns.add("chip", "Chip", &Machine::chip).csv();
  columns.add("gpus_per_node", "GPUs", [](const Machine& machine) { return machine.cluster.gpus_per_node; }).csv();
  columns.add("gpu_memory_bytes", [](const Machine& machine) { return machine.cluster.accelerator.memory; });
  columns.add("host_memory_bytes", [](const Machine& machine) { return machine.cluster.host_memory; });
  columns.add("node_link", "Link", link).blank("-").csv();
  columns.add("network_bytes_per_s", "Gb/s", network)
      .format([](double rate) { return fmt::format("{:g}", rate * 8e-9); })
      .blank("-")
      .csv();
  columns.add("assumed", &Machine::assumed);
  columns.add("assumed", [](const Machine& machine) { return join(machine.assumed, "; "); }).only(kInCsv);
}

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

std::vector<std::string> with_warnings(std::vector<std::string> lines, const Catalog& catalog) {
  for (const std::string& warning : catalog.warnings) lines.push_back("Warning: " + warning);
  return lines;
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

struct SkippedRows : Catalog::Skipped {
  std::string reason;
};

void list_columns(Columns<SkippedRows>& columns) {
  columns.name("Skipped");
  columns.add("reason", &SkippedRows::reason);
  columns.add("rows", &SkippedRows::rows);
  columns.add("example", &SkippedRows::example);
}

struct OfferRow {
  const Offer& offer;
  /// Its place among the catalog's machines, in the order in which they are first offered.
  int machine = 0;
};

void list_columns(Columns<OfferRow>& columns) {
  columns.name(
      "Offer",
      "A node at a price, with the columns of its `machine`, which is an index into the catalog's `machines`.");
  const auto add = [&](const char* key, const char* heading, auto get) {
    return columns.add(key, heading, [get](const OfferRow& row) { return std::invoke(get, row.offer); });
  };
  const auto market = [](const OfferRow& row) {
    const std::optional<Seconds>& term = row.offer.commitment;
    return std::string(name_of(row.offer.market)) + (term ? ' ' + to_string(*term) : "");
  };
  add("provider", "Provider", &Offer::provider).csv();
  add("instance", "Instance", &Offer::instance).csv();
  add("accelerator", "", &Offer::accelerator).csv();
  add("region", "Region", &Offer::region).csv();
  add("zone", "", &Offer::zone).csv();
  add("market", "Market", &Offer::market).shown(market).csv();
  add("spot", "", [](const Offer& offer) { return offer.market == Market::Spot; });
  add("node_price_per_hour_usd", "Node/h", &Offer::price_per_hour).format(dollars).csv();
  add("", "GPU/h", [](const Offer& offer) {
    return offer.price_per_hour / offer.machine->cluster.gpus_per_node;
  }).format(dollars);
  add("commitment_s", "", &Offer::commitment).csv();
  add("nodes_available", "", &Offer::nodes_available).csv();
  columns.add("machine", &OfferRow::machine);
  columns.include([](const OfferRow& row) -> const Machine& { return *row.offer.machine; }, kInCsv | kInTables);
}

std::vector<OfferRow> rows_of(const PriceList& list) {
  std::vector<OfferRow> rows;
  rows.reserve(list.catalog.offers.size());
  std::map<const Machine*, int> places;
  for (const Offer& offer : list.catalog.offers)
    rows.push_back({offer, places.try_emplace(offer.machine.get(), static_cast<int>(places.size())).first->second});
  return rows;
}

}  // namespace

static void list_columns(Columns<Catalog::Source>& columns) {
  using Source = Catalog::Source;
  columns.name("SourceFile");
  columns.add("path", &Source::path);
  columns.add("examples", &Source::examples);
  columns.add("age_s", &Source::age);
  columns.add("rows", &Source::rows);
  columns.add("skipped_rows", skipped_rows);
  columns.add("skipped", [](const Source& source) {
    std::vector<SkippedRows> all;
    all.reserve(source.skipped.size());
    for (const auto& [reason, skipped] : source.skipped) all.push_back({skipped, reason});
    return all;
  });
}

void list_columns(Columns<Sources>& columns) {
  columns.name("Sources");
  columns.add("files", [](const Sources& sources) { return sources.catalog.sources; });
  columns.add("warnings", [](const Sources& sources) { return sources.catalog.warnings; });
}

std::vector<std::string> Sources::lines() const {
  std::vector<std::string> all;
  for (const Catalog::Source& source : catalog.sources) {
    all.push_back(fmt::format("{}: {}, {} skipped, {}", printable(source.path), counted(source.rows, "row"),
                              skipped_rows(source), age_text(source.age)));
    for (const auto& [reason, skipped] : source.skipped) {
      std::string_view example = skipped.example;
      if (example.starts_with(source.path + ", ")) example.remove_prefix(source.path.size() + 2);
      all.push_back(fmt::format("  {:>6}  {} ({})", skipped.rows, reason, printable(example)));
    }
  }
  return with_warnings(std::move(all), catalog);
}

std::vector<std::string> Sources::summary() const {
  constexpr std::size_t kMostListed = 2;
  if (catalog.sources.size() <= kMostListed) return lines();
  std::int64_t rows = 0;
  std::int64_t skipped = 0;
  for (const Catalog::Source& source : catalog.sources) {
    rows += source.rows;
    skipped += skipped_rows(source);
  }
  const Seconds oldest = std::ranges::max_element(catalog.sources, {}, &Catalog::Source::age)->age;
  std::string line = fmt::format(
      "{}: {}, {} skipped; the oldest is {}. `caravan offers` lists them, and why rows were skipped.",
      counted(std::ssize(catalog.sources), "file"), counted(rows, "row"), with_commas(skipped), age_text(oldest));
  return with_warnings({std::move(line)}, catalog);
}

void list_columns(Columns<PriceList>& columns) {
  columns.name("Catalog", "The offers, by chip and then by the price of a GPU.");
  columns.add("offers", rows_of);
  columns.add("machines", [](const PriceList& list) {
    std::vector<Machine> machines;
    for (const OfferRow& row : rows_of(list)) {
      if (row.machine == std::ssize(machines)) machines.push_back(*row.offer.machine);
    }
    return machines;
  });
  columns.add("sources", [](const PriceList& list) { return Sources{list.catalog}; });
}

void compose(Document& document, const PriceList& list) {
  std::vector<OfferRow> rows;
  std::vector<std::string> marks;
  std::vector<std::string> notes;
  std::set<std::tuple<std::string_view, std::string_view, Market, int, std::optional<Seconds>>> shown;
  for (const OfferRow& row : rows_of(list)) {
    const Offer& offer = row.offer;
    const bool first =
        shown.emplace(offer.provider, offer.instance, offer.market, row.machine, offer.commitment).second;
    if (!first && !list.every_region) continue;
    rows.push_back(row);
    marks.push_back(footnotes(*offer.machine, notes));
  }
  document.section().table(Table::of(rows).add_column("<Assumed", marks).lead_with({"Chip", "GPUs", "Link", "Gb/s"}));

  Document::Section& remarks = document.section();
  if (rows.size() < list.catalog.offers.size()) {
    remarks.say(fmt::format("The cheapest region of each instance is shown; --all lists {}.",
                            counted(std::ssize(list.catalog.offers), "offer")));
  }
  for (std::size_t i = 0; i < notes.size(); ++i) remarks.say(fmt::format("{:>2}  {}", i + 1, notes[i]));
  document.section().list(Sources{list.catalog}.lines(), "");
}

std::string to_csv(const PriceList& list) { return csv_of(rows_of(list)); }

}  // namespace caravan::offers
