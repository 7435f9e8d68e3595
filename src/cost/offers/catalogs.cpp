// The catalogs that programs write: SkyPilot's and gpuhunt's.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "cost/offers/catalog_builder.h"
#include "cost/offers/currencies.h"

namespace caravan::offers {
namespace {

/// A table's columns by their headings' keys.
class Columns {
 public:
  /// Finds the row that has all of `needed`.
  static std::optional<Columns> find(const CsvTable& table, std::initializer_list<std::string_view> needed) {
    for (std::size_t header = 0; header < std::min(table.rows().size(), kMaxTitleRows); ++header) {
      Columns columns(table, header);
      if (std::ranges::all_of(needed, [&](auto key) { return columns.places_.contains(key); })) return columns;
    }
    return std::nullopt;
  }

  std::size_t header() const { return header_; }
  /// Beyond every cell if there is no such column.
  std::size_t place(std::string_view key) const {
    const auto found = places_.find(key);
    return found == places_.end() ? CsvTable::kMaxCells : found->second;
  }
  std::string text(const CsvRow& row, std::string_view key) const { return std::string(row[place(key)]); }

  /// 0 for a cell that is empty, or that pandas would read so.
  double number(const CsvRow& row, std::string_view key) const {
    const std::string cell = to_lower(row[place(key)]);
    const bool empty = cell.empty() || cell == "nan" || cell == "none" || cell == "null" || cell == "n/a";
    return empty ? 0 : table_->number(row, place(key), table_->rows()[header_][place(key)]);
  }

  /// Refuses a row whose cells have slipped, or whose prices are not in dollars.
  void check(const CsvRow& row) const {
    if (row.cells.size() > table_->rows()[header_].cells.size())
      throw InputError("it has more cells than there are headings");
    const std::string_view currency = row[place("currency")];
    if (!currency.empty() && settle_currency({currency_of_price(Phrase(currency))}) != "USD")
      throw InputError("its currency is {}, but a catalog's must be US dollars", quote(currency));
  }

  /// Unknown unless it is a number above zero.
  std::optional<Bytes> gibibytes(const CsvRow& row, std::string_view key) const {
    const double size = is_number(row[place(key)]) ? number(row, key) : 0;
    return size > 0 ? std::optional(size * kGiB) : std::nullopt;
  }

 private:
  Columns(const CsvTable& table, std::size_t header) : table_(&table), header_(header) {
    const CsvRow& row = table.rows()[header];
    for (std::size_t i = 0; i < row.cells.size(); ++i) places_.emplace(heading_key(row[i]), i);
  }

  const CsvTable* table_;
  std::size_t header_;
  std::map<std::string, std::size_t, std::less<>> places_;
};

/// A catalog that someone has relabelled would otherwise pass for dollars by the hour.
void refuse_other_units(const CsvTable& table, const Columns& columns) {
  const CsvRow& header = table.rows()[columns.header()];
  for (const std::string_view key : {"price", "spotprice"}) {
    const Phrase heading(header[columns.place(key)]);
    const CurrencyCode code =
        settle_currency({currency_of_price(heading), currency_in_remarks(table, columns.header())});
    const bool usual = heading.period().value_or(kBilledHour) == kBilledHour && !heading.per_gpu().value_or(false);
    if (usual && code.value_or("USD") == "USD") continue;
    throw InputError(
        "{}: {} is {}, but a catalog's prices must be in US dollars for a node and an hour; a sheet of quotes may have "
        "others",
        table.where(header), quote(header[columns.place(key)]), usual ? "in " + *code : "in another unit");
  }
}

/// One damaged row of thousands does not spoil a catalog.
void for_each_row(const CsvTable& table, const Columns& columns, CatalogBuilder& builder,
                  const std::function<void(const CsvRow&)>& read) {
  refuse_other_units(table, columns);
  builder.open(table, columns.header());
  for (std::size_t i = columns.header() + 1; i < table.rows().size(); ++i) {
    const CsvRow& row = table.rows()[i];
    try {
      read(row);
    } catch (const InputError& error) {
      std::string_view message = error.what();
      if (const std::string where = table.where(row) + ": "; message.starts_with(where))
        message.remove_prefix(where.size());
      builder.skip(row, "a cell cannot be read", message);
    }
    builder.check_limits();
  }
}

/// Some catalogs do not quote cells with commas: GpuInfo's dictionary, and Azure's "V1,V2".
CsvRow rejoined(const CsvRow& row) {
  std::vector<std::string> cells;
  std::ptrdiff_t open = 0;
  for (const std::string& cell : row.cells) {
    const bool continues = open > 0 || (cell == "V2" && !cells.empty() && cells.back() == "V1");
    if (open > 0 || cell.starts_with('{')) open += std::ranges::count(cell, '{') - std::ranges::count(cell, '}');
    if (continues) {
      cells.back() += ',' + cell;
    } else {
      cells.push_back(cell);
    }
  }
  // A dictionary that never ends was cut short, and what follows it is other cells.
  return open > 0 ? row : CsvRow{row.line, std::move(cells)};
}

double number_after(std::string_view text, std::string_view key) {
  const std::size_t at = text.find(key);
  if (at == std::string_view::npos) return 0;
  text.remove_prefix(std::min(text.find_first_not_of("'\": ", at + key.size()), text.size()));
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return std::isfinite(value) ? value : 0;
}

/// SizeInMiB is of one GPU or of all, in MiB or in GB, or 0. Where it equals the total, it may be either.
std::vector<Bytes> gpu_memories(std::string_view info, double gpus) {
  const double size = number_after(info, "SizeInMiB");
  if (size <= 0) return {};
  const Bytes memory = size * (size < 2500 ? kGiB : kMiB);
  if (gpus > 1 && number_after(info, "TotalGpuMemoryInMiB") == size) return {memory, memory / gpus};
  return {memory};
}

Listing read_skypilot_row(const CsvRow& row, const Columns& columns, const std::string& provider) {
  Listing listing;
  listing.offer.provider = provider;
  listing.offer.instance = columns.text(row, "instancetype");
  listing.offer.accelerator = columns.text(row, "acceleratorname");
  listing.offer.region = columns.text(row, "region");
  listing.offer.zone = columns.text(row, "availabilityzone");
  listing.offer.skypilot = {listing.offer.region, listing.offer.instance, listing.offer.accelerator};
  listing.is_skypilots = true;
  listing.gpus = columns.number(row, "acceleratorcount");
  const std::string_view info = row[columns.place("gpuinfo")];
  listing.form = form_in(info.substr(0, info.find(',')));
  listing.gpu_memories = gpu_memories(info, listing.gpus);
  listing.host_memory = columns.gibibytes(row, "memorygib");
  listing.prices = {{Market::OnDemand, columns.number(row, "price")}, {Market::Spot, columns.number(row, "spotprice")}};
  return listing;
}

/// Google Cloud's rows, where a node is a host and some GPUs in one zone.
class AttachedGpus {
 public:
  /// Each row of GPUs is tried with each host. Google has a few dozen.
  static constexpr std::size_t kMostHostsInZone = 500;

  struct Part {
    CsvRow row;
    Listing listing;
    double vcpus = 0;
    InstanceType type;
    bool used = false;
  };

  void add_gpus(Part part) { gpus_.push_back(std::move(part)); }
  void add_host(Part part);
  void join(CatalogBuilder& builder);

 private:
  std::vector<Part*> hosts_for(const Part& gpus);
  void warn_of_low_prices(CatalogBuilder& builder) const;

  std::vector<Part> gpus_;
  std::map<std::string, std::vector<Part>> hosts_;
};

using Part = AttachedGpus::Part;

std::string zone_of(const Part& part) { return part.listing.offer.region + '\n' + part.listing.offer.zone; }
double on_demand(const Part& part) { return part.listing.prices.front().dollars; }

Listing joined(const Part& gpus, Part& host, CatalogBuilder& builder) {
  host.used = true;
  Listing node = gpus.listing;
  node.offer.instance = node.offer.skypilot.instance = host.listing.offer.instance;
  // Such a host takes GPUs of several kinds and counts, so its name alone would stand for several offers.
  if (host.type.gpu.empty()) node.offer.instance += fmt::format("+{:g}x{}", node.gpus, node.offer.accelerator);
  node.host_memory = host.listing.host_memory;
  for (std::size_t i = 0; i < node.prices.size(); ++i) {
    double& price = node.prices[i].dollars;
    const double more = host.listing.prices[i].dollars;
    if (more == 0 && host.type.priced_with_gpus) {
      builder.warn(fmt::format("{}: {} is listed at 0, since its GPUs' price is that of the whole machine",
                               printable(node.offer.provider), printable(node.offer.instance)));
    } else {
      price = price > 0 && more > 0 ? price + more : std::min(price, more);
    }
  }
  return node;
}

void AttachedGpus::add_host(Part part) {
  std::vector<Part>& hosts = hosts_[zone_of(part)];
  if (hosts.size() == kMostHostsInZone)
    throw InputError("its zone has more than {} hosts, the limit", kMostHostsInZone);
  hosts.push_back(std::move(part));
}

void AttachedGpus::join(CatalogBuilder& builder) {
  warn_of_low_prices(builder);
  for (const Part& gpus : gpus_) {
    const std::vector<Part*> hosts = hosts_for(gpus);
    for (Part* host : hosts) builder.add(gpus.row, joined(gpus, *host, builder));
    builder.check_limits();
    if (!hosts.empty()) continue;
    const std::string name = quote(gpus.listing.offer.accelerator);
    const bool known = !parse_gpu_name(gpus.listing.offer.accelerator).model.empty();
    builder.skip(gpus.row, known ? "GPUs without a priced host in their zone" : "unknown GPU " + name, name);
  }
  for (const auto& [zone, hosts] : hosts_) {
    for (const Part& host : hosts) {
      if (!host.used) builder.skip(host.row, "a host that no GPUs go with", quote(host.listing.offer.instance));
    }
  }
}

std::vector<Part*> AttachedGpus::hosts_for(const Part& gpus) {
  const std::string name = to_lower(gpus.listing.offer.accelerator);
  const double vcpus =
      instance_facts()["attached"]["vcpus"][name][fmt::format("{:g}", gpus.listing.gpus)].number(1, 1e3, 0);
  std::vector<Part*> hosts;
  for (Part& host : hosts_[zone_of(gpus)]) {
    if (host.type.gpus == gpus.listing.gpus && to_lower(host.type.gpu) == name) hosts.push_back(&host);
    const bool large_enough = vcpus > 0 && host.vcpus >= vcpus && host.listing.host_memory >= 4 * vcpus * kGiB;
    if (!large_enough || !host.type.gpu.empty() || on_demand(host) <= 0) continue;
    if (hosts.empty() || on_demand(host) < on_demand(*hosts.front())) hosts = {&host};
  }
  return hosts;
}

/// Prices that were put together from a provider's billing items are at times wrong.
void AttachedGpus::warn_of_low_prices(CatalogBuilder& builder) const {
  std::map<std::tuple<std::string, double, std::vector<Bytes>>, std::pair<const Part*, const Part*>> ranges;
  for (const Part& part : gpus_) {
    const std::string model = parse_gpu_name(part.listing.offer.accelerator).model;
    if (model.empty() || on_demand(part) <= 0) continue;
    auto& [low, high] = ranges[{model, part.listing.gpus, part.listing.gpu_memories}];
    if (low == nullptr || on_demand(part) < on_demand(*low)) low = &part;
    if (high == nullptr || on_demand(part) > on_demand(*high)) high = &part;
  }
  for (const auto& [kind, range] : ranges) {
    const auto [low, high] = range;
    if (low->listing.gpus != 8 || on_demand(*low) > on_demand(*high) / 2) continue;
    const auto priced = [](const Part& part) {
      return fmt::format("{} at ${:.2f} in {}", printable(part.listing.offer.accelerator), on_demand(part),
                         printable(part.listing.offer.region));
    };
    builder.warn(fmt::format("{}: 8 x {} is under half of {}; check it with the provider",
                             printable(low->listing.offer.provider), priced(*low), priced(*high)));
  }
}

}  // namespace

bool read_skypilot(const CsvTable& table, const std::string& provider, CatalogBuilder& builder) {
  const auto columns = Columns::find(table, {"instancetype", "acceleratorname", "acceleratorcount", "price"});
  if (!columns) return false;
  const std::string attached_hosts = instance_facts()["attached"]["hosts"].text();
  AttachedGpus attached;
  for_each_row(table, *columns, builder, [&](const CsvRow& written) {
    const CsvRow row = rejoined(written);
    columns->check(row);
    Listing listing = read_skypilot_row(row, *columns, provider);
    const Offer& offer = listing.offer;
    const CsvRow place{.line = row.line, .cells = {}};
    if (offer.instance.empty() && !offer.accelerator.empty())
      return attached.add_gpus({.row = place, .listing = listing});
    if (offer.accelerator.empty()) {
      const InstanceType type = instance_type(offer.instance);
      // Azure's rows without a GPU's name are whole machines.
      const bool is_host = !type.gpu.empty() && !matches("standard_*", offer.instance);
      if (is_host || matches(attached_hosts, offer.instance)) {
        return attached.add_host({place, listing, columns->number(row, "vcpus"), type});
      }
    }
    builder.add(row, std::move(listing));
  });
  attached.join(builder);
  return true;
}

bool read_gpuhunt(const CsvTable& table, const std::string& provider, CatalogBuilder& builder) {
  const auto columns = Columns::find(table, {"instancename", "location", "price", "gpucount", "gpuname", "spot"});
  if (!columns) return false;
  for_each_row(table, *columns, builder, [&](const CsvRow& row) {
    columns->check(row);
    Listing listing;
    Offer& offer = listing.offer;
    offer.provider = columns->text(row, "provider");
    if (offer.provider.empty()) offer.provider = provider;
    offer.instance = columns->text(row, "instancename");
    offer.accelerator = columns->text(row, "gpuname");
    offer.region = columns->text(row, "location");
    if (offer.accelerator.empty()) return builder.skip(row, "no GPU is named", quote(offer.instance));
    if (columns->text(row, "flags").find("dws-calendar") != std::string::npos) {
      return builder.skip(row, "must be booked for fixed dates", quote(offer.instance));
    }
    listing.gpus = columns->number(row, "gpucount");
    if (const auto memory = columns->gibibytes(row, "gpumemory")) listing.gpu_memories = {*memory};
    listing.host_memory = columns->gibibytes(row, "memory");
    const std::optional<bool> spot = yes_or_no(columns->text(row, "spot"));
    if (!spot) throw InputError("spot is {}, but must be True or False", quote(columns->text(row, "spot")));
    listing.prices = {{*spot ? Market::Spot : Market::OnDemand, columns->number(row, "price")}};
    builder.add(row, std::move(listing));
  });
  return true;
}

}  // namespace caravan::offers
