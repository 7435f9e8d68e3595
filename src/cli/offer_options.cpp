#include "cli/offer_options.h"

#include <charconv>

#include "cost/offers/currencies.h"
#include "cost/offers/refresh.h"

namespace caravan::cli {
namespace {

offers::ExchangeRates read_rates(const Arguments& arguments) {
  offers::ExchangeRates rates;
  for (const std::string& text : arguments.list("--exchange-rate")) {
    const std::size_t equals = text.find('=');
    const char* const end = text.data() + text.size();
    double rate = 0;
    const bool parsed =
        equals > 0 && equals != std::string::npos && std::from_chars(&text[equals + 1], end, rate).ptr == end;
    if (!parsed || !(rate > 0 && rate < 1e6)) {
      throw InputError("--exchange-rate is {}, but must be a currency and its worth in US dollars, as in EUR=1.08",
                       quote(text));
    }
    rates[offers::as_code(text.substr(0, equals))] = rate;
  }
  return rates;
}

}  // namespace

OptionGroup offer_options() {
  return {
      "Offers",
      {{"--offers", "PATH...", "Catalogs, sheets of quotes, or folders of them (refreshed ones, else ~/.sky/catalogs)"},
       {"--refresh", "", "Download SkyPilot's public catalogs, and read them too"},
       {"--exchange-rate", "CODE=USD...", "What a sheet's currency is worth, as in EUR=1.08"}}};
}

offers::Catalog read_catalog(const Arguments& arguments, std::vector<std::string> paths) {
  const offers::ExchangeRates rates = read_rates(arguments);
  for (const std::string& path : arguments.list("--offers")) paths.push_back(path);
  std::vector<std::string> warnings;
  if (arguments.has("--refresh")) warnings = offers::refresh_catalogs();
  if (paths.empty() || arguments.has("--refresh")) {
    if (const auto usual = offers::usual_catalogs()) paths.push_back(*usual);
  }
  offers::Catalog catalog = paths.empty() ? offers::example_offers() : offers::read_offers(paths, rates);
  catalog.warnings.insert(catalog.warnings.begin(), warnings.begin(), warnings.end());
  return catalog;
}

}  // namespace caravan::cli
