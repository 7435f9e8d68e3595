#include "cost/offers/command.h"

#include <algorithm>
#include <charconv>

#include "cost/offers/currencies.h"
#include "cost/offers/refresh.h"

namespace caravan::offers {

ExchangeRate ExchangeRate::parse(std::string_view text, std::string_view what) {
  const std::size_t equals = text.find('=');
  double usd = 0;
  const bool parsed = equals > 0 && equals != std::string_view::npos &&
                      std::from_chars(text.begin() + equals + 1, text.end(), usd).ptr == text.end();
  if (!parsed || !(usd > 0 && usd < 1e6))
    throw InputError("{} is {}, but must be a currency and its worth in US dollars, as in EUR=1.08", what, quote(text));
  return {as_code(text.substr(0, equals)), usd};
}

void list_settings(Settings& settings, CatalogRequest& request) {
  settings.group("Offers");
  settings.add("--offers", request.paths, "PATH...", "Catalogs, sheets of quotes, or folders of them")
      .input()
      .by_default("refreshed ones, else ~/.sky/catalogs");
  settings.add("--refresh", request.refresh, "", "Download SkyPilot's public catalogs, and read them too");
  settings.add("--exchange-rate", request.rates, "CODE=USD...", "What a sheet's currency is worth, as in EUR=1.08");
}

Catalog read_catalog(const CatalogRequest& request) {
  ExchangeRates rates;
  for (const ExchangeRate& rate : request.rates) rates[rate.code] = rate.usd;
  const std::vector<std::string> warnings = request.refresh ? refresh_catalogs() : std::vector<std::string>();
  std::vector<std::string> paths = request.paths;
  if (paths.empty() || request.refresh) {
    if (const auto folder = usual_catalogs()) paths.push_back(*folder);
  }
  Catalog catalog = paths.empty() ? example_offers() : read_offers(paths, rates);
  catalog.warnings.insert(catalog.warnings.begin(), warnings.begin(), warnings.end());
  return catalog;
}

void list_settings(Settings& settings, OffersRequest& request) {
  settings.group("Options");
  settings.add("PATH", request.paths, "PATH...", "The same as --offers").input();
  settings.add("--all", request.every_region, "", "List every region, and not only the cheapest");
  request.output.list_json(settings);
  request.output.list_csv(settings, "offer");
  settings.include(request.catalog);
}

PriceList run_offers(const OffersRequest& request) {
  CatalogRequest all = request.catalog;
  all.paths.insert(all.paths.begin(), request.paths.begin(), request.paths.end());
  Catalog catalog = read_catalog(all);
  std::ranges::stable_sort(catalog.offers, {}, [](const Offer& offer) {
    return std::pair<std::string_view, double>(offer.machine->chip,
                                               offer.price_per_hour / offer.machine->cluster.gpus_per_node);
  });
  // A sheet has no place for these.
  if (request.output.csv) {
    for (const Catalog::Source& source : catalog.sources) {
      for (const auto& [reason, skipped] : source.skipped)
        complain(fmt::format("skipped {}: {} ({})", counted(skipped.rows, "row"), reason, printable(skipped.example)));
    }
    for (const std::string& warning : catalog.warnings) complain(warning);
  }
  return {std::move(catalog), request.every_region};
}

}  // namespace caravan::offers
