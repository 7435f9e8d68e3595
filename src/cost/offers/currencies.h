#pragma once

#include "cost/offers/catalog_builder.h"
#include "cost/offers/phrases.h"

// Which currency a price is in. Each has a code in capitals, which --exchange-rate takes: ISO 4217's where the text
// settles it, and otherwise its own word, such as PESO. A bare dollar is "$".
namespace caravan::offers {

using CurrencyCode = std::optional<std::string>;

std::string as_code(std::string_view word);

/// For a title or a remark, where "all", "try" and "AMD" are rarely money.
CurrencyCode currency_in_prose(const Phrase& phrase);
/// For the heading or the cell of a price.
CurrencyCode currency_of_price(const Phrase& phrase);

/// A word that is no unit, currency or usual word of prices. It may be a currency that is not listed.
std::optional<std::string> unknown_word(const Phrase& phrase);

/// The nearest that is stated. A bare dollar is the US's, unless the next one is written with that sign too.
CurrencyCode settle_currency(std::initializer_list<CurrencyCode> nearest_first);

/// What the titles above `header`, and the remarks below it, say that prices are in.
CurrencyCode currency_in_remarks(const CsvTable& table, std::size_t header);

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
           const std::vector<std::size_t>& prices, const ExchangeRates& rates, CatalogBuilder& builder);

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
  const CsvRow& header_;
  const ExchangeRates& rates_;
  CatalogBuilder& builder_;
  std::map<std::size_t, Column> columns_;
  CurrencyCode remarked_;
  std::map<std::string, int> first_lines_;
};

}  // namespace caravan::offers
