#include "cost/offers/catalog_builder.h"

#include <algorithm>
#include <cmath>

#include "cost/offers/phrases.h"

namespace caravan::offers {
namespace {

constexpr int kMostGpusInNode = 64;
constexpr double kDearestHour = 1e6;
constexpr std::size_t kMostReasons = 100;
constexpr std::size_t kMostOffers = 250'000;
/// Each is a search for `rent`.
constexpr std::size_t kMostMachines = 5'000;

Field provider_facts(const std::string& provider) {
  static const Field providers = instance_facts()["providers"];
  return providers[heading_key(provider)];
}

std::string describe(const Offer& offer) { return quote(offer.instance.empty() ? offer.accelerator : offer.instance); }

}  // namespace

Catalog::Source& CatalogBuilder::open(const CsvTable& table, std::size_t header) {
  Catalog::Source& source = catalog_.sources.emplace_back();
  source.path = table.name();
  source.rows = static_cast<int>(table.rows().size() - header - 1);
  return source;
}

void CatalogBuilder::skip(const CsvRow& row, const std::string& reason, std::string_view detail) {
  Catalog::Source& source = catalog_.sources.back();
  const bool room = source.skipped.size() < kMostReasons || source.skipped.contains(reason);
  Catalog::Skipped& skipped = source.skipped[room ? reason : "other reasons"];
  if (skipped.rows++ == 0) skipped.example = fmt::format("{}, line {}: {}", source.path, row.line, detail);
}

void CatalogBuilder::warn(const std::string& text) {
  if (warned_.insert(text).second) catalog_.warnings.push_back(text);
}

void CatalogBuilder::check_limits() const {
  const auto check = [&](std::size_t count, std::size_t most, std::string_view what) {
    if (count <= most) return;
    throw InputError("with {} there are more than {} {}, the limit", catalog_.sources.back().path,
                     with_commas(static_cast<std::int64_t>(most)), what);
  };
  check(catalog_.offers.size(), kMostOffers, "offers");
  check(machines_.kinds(), kMostMachines, "kinds of machine");
}

std::shared_ptr<const Machine> CatalogBuilder::machine_of(const CsvRow& row, Listing& listing) {
  Offer& offer = listing.offer;
  const auto refuse = [&](const std::string& reason) {
    skip(row, reason, describe(offer));
    return nullptr;
  };
  const InstanceType type = instance_type(offer.instance);
  if (offer.accelerator.empty()) {
    if (type.gpu.empty()) return refuse("no GPU is named");
    offer.accelerator = type.gpu;
    listing.gpus = type.gpus;
    listing.assumed.emplace_back("the row names no GPU: taken from the instance type");
  }
  const auto [entry, is_new] = gpu_names_.try_emplace(offer.accelerator);
  if (is_new) entry->second = parse_gpu_name(offer.accelerator);
  if (!listing.form) listing.form = type.form ? type.form : form_in(offer.instance);
  const ChipChoice choice = choose_chip(entry->second, listing.form, listing.gpu_memories);
  if (choice.chip == nullptr) return refuse("unknown GPU " + quote(offer.accelerator));

  const auto is_slice = [&](Bytes memory) { return memory < 0.55 * choice.chip->memory; };
  const bool sliced = !listing.gpu_memories.empty() && std::ranges::all_of(listing.gpu_memories, is_slice);
  if (sliced || (listing.gpus > 0 && listing.gpus < 1)) return refuse("only a part of a GPU");
  if (listing.gpus < 1 || listing.gpus > kMostGpusInNode || listing.gpus != std::floor(listing.gpus)) {
    return refuse(fmt::format("the count of GPUs is not a whole number from 1 to {}", kMostGpusInNode));
  }
  if (!listing.is_skypilots) offer.skypilot.accelerator = choice.chip->skypilot;
  if (!choice.assumed.empty()) listing.assumed.push_back(choice.assumed);
  return machines_.get({.chip = choice.chip,
                        .gpus = static_cast<int>(listing.gpus),
                        .network = listing.network ? listing.network : type.network,
                        .single_node = !listing.network && provider_facts(offer.provider)["single_node"].flag(false),
                        .host_memory = listing.host_memory,
                        .assumed = listing.assumed});
}

void CatalogBuilder::keep_cheapest(const Offer& offer) {
  const std::string key =
      fmt::format("{}\n{}\n{}\n{}\n{} {} {} {}", offer.provider, offer.instance, offer.accelerator, offer.region,
                  name_of(offer.market), static_cast<const void*>(offer.machine.get()),
                  offer.commitment.value_or(Seconds(0)).value(), offer.nodes_available.value_or(0));
  const auto [place, is_new] = places_.try_emplace(key, catalog_.offers.size());
  if (is_new) {
    catalog_.offers.push_back(offer);
  } else if (offer.price_per_hour < catalog_.offers[place->second].price_per_hour) {
    catalog_.offers[place->second] = offer;
  }
}

void CatalogBuilder::add(const CsvRow& row, Listing listing) {
  Offer& offer = listing.offer;
  for (const auto& [market, price, commitment] : listing.prices) {
    if (commitment > kLongestTerm) return skip(row, "a commitment of more than 100 years", describe(offer));
    if (price >= 0 && price <= kDearestHour) continue;
    skip(row, price < 0 ? "a negative price" : "a price above $1,000,000 an hour",
         fmt::format("{} at {:g}", describe(offer), price));
    return;
  }
  offer.machine = machine_of(row, listing);
  if (!offer.machine) return;
  std::erase_if(listing.prices, [](const auto& price) { return price.dollars == 0; });
  if (listing.prices.empty()) return skip(row, "no price, or a price of zero", describe(offer));

  std::map<Market, double> prices;
  for (const auto& [market, price, commitment] : listing.prices) {
    offer.market = market;
    offer.price_per_hour = prices[market] = price;
    offer.commitment = commitment;
    keep_cheapest(offer);
  }
  if (!prices.contains(Market::Spot)) return;
  const bool dear = prices.contains(Market::OnDemand) && prices[Market::Spot] > prices[Market::OnDemand];
  dear_spot_rows_[offer.provider] += dear ? 1 : 0;
}

Catalog CatalogBuilder::finish() && {
  for (const auto& [provider, rows] : dear_spot_rows_) {
    if (rows > 0) {
      warn(fmt::format("{}: spot costs more than on-demand in {}", printable(provider), counted(rows, "row")));
    }
    if (const Field text = provider_facts(provider)["spot_warning"]; text.present()) warn(text.text());
  }
  return std::move(catalog_);
}

}  // namespace caravan::offers
