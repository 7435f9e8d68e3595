#pragma once

#include "base/csv.h"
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

}  // namespace caravan::offers
