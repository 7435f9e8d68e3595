#pragma once

#include "cost/offers/collector.h"
#include "cost/offers/currencies.h"

namespace caravan::offers {

/// Brings the prices of one sheet to US dollars.
class Exchange {
 public:
  /// What may name the currency of one price.
  struct Labels {
    Phrase beside_number;
    std::string_view currency_cell;
    Phrase unit_cell;
  };

  /// `headings` are those of the row `header`, and `prices` the columns that hold prices.
  Exchange(const CsvTable& table, std::size_t header, const std::vector<Phrase>& headings,
           const std::vector<std::size_t>& prices, const ExchangeRates& rates, Collector& collector);

  /// Dollars for one unit of that price. Without a rate it is 1, and `check` refuses.
  double rate(const CsvRow& row, std::size_t column, const Labels& labels);
  /// Names all the currencies that were met, if one has no rate.
  void check() const;

 private:
  struct Column {
    /// For messages.
    std::string heading;
    CurrencyCode currency;
    std::optional<std::string> unknown_word;
  };

  CurrencyCode own_currency(const CsvRow& row, const Column& column, const Labels& labels) const;

  const CsvTable& table_;
  const ExchangeRates& rates_;
  Collector& collector_;
  std::map<std::size_t, Column> columns_;
  CurrencyCode remarked_;
  std::map<std::string, int> first_lines_;
};

}  // namespace caravan::offers
