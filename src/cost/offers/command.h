#pragma once

#include "base/report/output.h"
#include "cost/offers/report.h"

// `caravan offers`, and the settings that name offers for `rent` too.
namespace caravan::offers {

/// "EUR=1.08"
struct ExchangeRate {
  static constexpr std::string_view kTypeName = "ExchangeRate";
  static ExchangeRate parse(std::string_view text, std::string_view what);
  std::string text() const { return fmt::format("{}={}", code, usd); }

  std::string code;
  double usd = 0;
};

struct CatalogRequest {
  std::vector<std::string> paths;
  bool refresh = false;
  std::vector<ExchangeRate> rates;
};
void list_settings(Settings& settings, CatalogRequest& request);

/// Reads the paths, and after a refresh the downloaded catalogs too. With neither it takes the catalogs of an earlier
/// refresh, or else SkyPilot's own, or else the examples.
Catalog read_catalog(const CatalogRequest& request);

struct OffersRequest {
  /// Read before those of `catalog`.
  std::vector<std::string> paths;
  bool every_region = false;
  Output output;
  CatalogRequest catalog;
};
void list_settings(Settings& settings, OffersRequest& request);
PriceList run_offers(const OffersRequest& request);

}  // namespace caravan::offers
