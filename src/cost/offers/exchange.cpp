#include "cost/offers/exchange.h"

namespace caravan::offers {
namespace {

/// As "price in USD (from EUR)" does.
void refuse_two_currencies(const CsvTable& table, const CsvRow& row, std::string_view label) {
  const Phrase words(label);
  if (!words.has({"usd"}) || currency_of_price(words) == "USD") return;
  throw InputError("{}: {} names both USD and {}; leave only the currency that the prices are written in",
                   table.where(row), quote(label), currency_of_price(words).value());
}

CurrencyCode listed_or_as_written(std::string_view cell) {
  if (cell.empty()) return std::nullopt;
  return currency_of_price(Phrase(cell)).value_or(as_code(cell.substr(0, 20)));
}

}  // namespace

Exchange::Exchange(const CsvTable& table, std::size_t header, const std::vector<Phrase>& headings,
                   const std::vector<std::size_t>& prices, const ExchangeRates& rates, Collector& collector)
    : table_(table), rates_(rates), collector_(collector), remarked_(currency_in_remarks(table, header)) {
  for (const std::size_t i : prices) {
    refuse_two_currencies(table, table.rows()[header], table.rows()[header][i]);
    Column& column =
        columns_[i] = {quote(table.rows()[header][i]), currency_of_price(headings[i]), unknown_word(headings[i])};
    if (column.unknown_word && rates.contains(as_code(*column.unknown_word)))
      column.currency = as_code(*column.unknown_word);
  }
}

CurrencyCode Exchange::own_currency(const CsvRow& row, const Column& column, const Labels& labels) const {
  const std::optional<std::string> word = unknown_word(labels.beside_number);
  if (!word || !labels.currency_cell.empty()) return currency_of_price(labels.beside_number);
  if (rates_.contains(as_code(*word))) return as_code(*word);
  throw InputError(
      "{}: {} has {} beside its number, which is no known currency or unit; remove it, or if it is a currency give "
      "--exchange-rate {}=DOLLARS",
      table_.where(row), column.heading, quote(*word), as_code(word->substr(0, 20)));
}

double Exchange::rate(const CsvRow& row, std::size_t column, const Labels& labels) {
  const Column& prices = columns_.at(column);
  refuse_two_currencies(table_, row, labels.currency_cell);
  // Often only the first column of prices names the currency.
  const CurrencyCode stated = settle_currency(
      {own_currency(row, prices, labels), listed_or_as_written(labels.currency_cell),
       currency_of_price(labels.unit_cell), prices.currency, columns_.begin()->second.currency, remarked_});
  const std::string code = stated.value_or("USD");
  first_lines_.emplace(code, row.line);
  const std::string name = printable(table_.name()) + ": " + prices.heading;
  if (!stated && prices.unknown_word) {
    collector_.warn(fmt::format("{} is taken to be in US dollars; if {} is a currency, give its --exchange-rate", name,
                                quote(*prices.unknown_word)));
  }
  if (code == "USD" || !rates_.contains(code)) return 1;
  collector_.warn(fmt::format("{} is converted at {:g} dollars for one {}", name, rates_.at(code), code));
  return rates_.at(code);
}

void Exchange::check() const {
  constexpr std::size_t kMostListed = 20;
  std::vector<std::string> found;
  for (const auto& [code, line] : first_lines_) {
    if (found.size() < kMostListed) found.push_back(fmt::format("{} (line {})", code, line));
  }
  for (const auto& [code, line] : first_lines_) {
    if (code == "USD" || rates_.contains(code)) continue;
    throw InputError("{} {} {}; write its prices in US dollars, or give --exchange-rate {}=DOLLARS", table_.name(),
                     found.size() > 1 ? "mixes currencies:" : "has the currency", join(found), code);
  }
}

}  // namespace caravan::offers
