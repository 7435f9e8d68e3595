// The catalogs that programs write: SkyPilot's and gpuhunt's.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "cost/offers/collector.h"
#include "cost/offers/currencies.h"
#include "cost/offers/parts.h"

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
void for_each_row(const CsvTable& table, const Columns& columns, Collector& collector,
                  const std::function<void(const CsvRow&)>& read) {
  refuse_other_units(table, columns);
  collector.open(table, columns.header());
  for (std::size_t i = columns.header() + 1; i < table.rows().size(); ++i) {
    const CsvRow& row = table.rows()[i];
    try {
      read(row);
    } catch (const InputError& error) {
      std::string_view message = error.what();
      if (const std::string where = table.where(row) + ": "; message.starts_with(where))
        message.remove_prefix(where.size());
      collector.skip(row, "a cell cannot be read", message);
    }
    collector.check_limits();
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
  listing.gpus = columns.number(row, "acceleratorcount");
  const std::string_view info = row[columns.place("gpuinfo")];
  listing.form = form_in(info.substr(0, info.find(',')));
  listing.gpu_memories = gpu_memories(info, listing.gpus);
  listing.host_memory = columns.gibibytes(row, "memorygib");
  listing.prices = {{Market::OnDemand, columns.number(row, "price")}, {Market::Spot, columns.number(row, "spotprice")}};
  return listing;
}

}  // namespace

bool read_skypilot(const CsvTable& table, const std::string& provider, Collector& collector) {
  const auto columns = Columns::find(table, {"instancetype", "acceleratorname", "acceleratorcount", "price"});
  if (!columns) return false;
  const std::string attached_hosts = instance_facts()["attached"]["hosts"].text();
  Parts parts;
  for_each_row(table, *columns, collector, [&](const CsvRow& written) {
    const CsvRow row = rejoined(written);
    columns->check(row);
    Listing listing = read_skypilot_row(row, *columns, provider);
    const Offer& offer = listing.offer;
    const CsvRow place{.line = row.line, .cells = {}};
    if (offer.instance.empty() && !offer.accelerator.empty()) return parts.add_gpus({.row = place, .listing = listing});
    if (offer.accelerator.empty()) {
      const InstanceType type = instance_type(offer.instance);
      // Azure's rows without a GPU's name are whole machines.
      const bool is_host = !type.gpu.empty() && !matches("standard_*", offer.instance);
      if (is_host || matches(attached_hosts, offer.instance)) {
        return parts.add_host({place, listing, columns->number(row, "vcpus"), type});
      }
    }
    collector.add(row, std::move(listing));
  });
  parts.join(collector);
  return true;
}

bool read_gpuhunt(const CsvTable& table, const std::string& provider, Collector& collector) {
  const auto columns = Columns::find(table, {"instancename", "location", "price", "gpucount", "gpuname", "spot"});
  if (!columns) return false;
  for_each_row(table, *columns, collector, [&](const CsvRow& row) {
    columns->check(row);
    Listing listing;
    Offer& offer = listing.offer;
    offer.provider = columns->text(row, "provider");
    if (offer.provider.empty()) offer.provider = provider;
    offer.instance = columns->text(row, "instancename");
    offer.accelerator = columns->text(row, "gpuname");
    offer.region = columns->text(row, "location");
    if (offer.accelerator.empty()) return collector.skip(row, "no GPU is named", quote(offer.instance));
    if (columns->text(row, "flags").find("dws-calendar") != std::string::npos) {
      return collector.skip(row, "must be booked for fixed dates", quote(offer.instance));
    }
    listing.gpus = columns->number(row, "gpucount");
    if (const auto memory = columns->gibibytes(row, "gpumemory")) listing.gpu_memories = {*memory};
    listing.host_memory = columns->gibibytes(row, "memory");
    const std::optional<bool> spot = yes_or_no(columns->text(row, "spot"));
    if (!spot) throw InputError("spot is {}, but must be True or False", quote(columns->text(row, "spot")));
    listing.prices = {{*spot ? Market::Spot : Market::OnDemand, columns->number(row, "price")}};
    collector.add(row, std::move(listing));
  });
  return true;
}

}  // namespace caravan::offers
