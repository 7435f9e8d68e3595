#include "cost/offers/currencies.h"

#include <algorithm>
#include <cctype>

namespace caravan::offers {
namespace {

/// Words, each with a code after '=' unless it is its own.
class WordList {
 public:
  explicit WordList(std::string_view text) {
    for (const std::string_view entry : split(text, ' '))
      codes_.emplace(entry.substr(0, entry.find('=')), as_code(entry.substr(entry.find('=') + 1)));
  }

  bool has(std::string_view word) const { return codes_.contains(word); }
  CurrencyCode code(std::string_view word) const { return has(word) ? CurrencyCode(codes_.at(word)) : std::nullopt; }

 private:
  std::map<std::string_view, std::string> codes_;
};

/// ISO 4217, and names.
const WordList& plain_currencies() {
  static const WordList list(
      "aed afn aoa ars aud awg azn bbd bdt bgn bhd bif bmd bnd brl btc btn bwp byn bzd cad cdf chf clp cnh cny cop crc "
      "czk djf dkk dop dzd egp etb eur fjd fkp gbp ghs gip gmd gnf gtq gyd hkd hnl hrk htg huf idr ils inr iqd irr isk "
      "jmd jod jpy kes kgs khr kmf kpw krw kwd kyd kzt lak lbp lkr lrd lsl lyd mdl mga mkd mmk mnt mru mur mvr mwk mxn "
      "myr mzn nad ngn nio nok npr nzd omr pab pgk php pkr pln pyg qar rmb rsd rub rwf sar sbd scr sdg sek sgd shp sle "
      "srd ssp stn syp szl thb tjs tmt tnd ttd twd tzs uah ugx uyu uzs ves vnd vuv wst xaf xcd xcg xof xpf yer zar zmw "
      "zwg baht=thb dinar dinars=dinar dirham dirhams=dirham euro=eur euros=eur forint=huf forints=huf franc "
      "francs=franc hryvnia=uah koruna=czk kr krona=kr krone=kr kroner=kr kronor=kr lei lira=try naira=ngn peso "
      "pesos=peso pounds=gbp reais=brl renminbi=cny ringgit=myr riyal riyals=riyal rouble=rub roubles=rub rs ruble=rub "
      "rubles=rub rupee=rs rupees=rs rupiah=idr shekel=ils shekels=ils shilling shillings=shilling sterling=gbp "
      "tenge=kzt yen yuan=cny zloty=pln zlotys=pln");
  return list;
}

/// These are words or names too.
const WordList& doubtful_currencies() {
  static const WordList list(
      "all amd ang bam bob bsd cup cve ern gel mad mop pen ron sos svc top try dong=vnd fr=franc ft=huf nis=ils "
      "pound=gbp rand=zar rm=myr rp=idr sfr=chf tl=try won=krw zl=pln");
  return list;
}

/// What stands beside a dollar to say whose it is.
const WordList& dollar_nations() {
  static const WordList list(
      "us=usd au=aud aus=aud australian=aud ca=cad can=cad canadian=cad cdn=cad hk=hkd kong=hkd mex=mxn nz=nzd "
      "zealand=nzd sg=sgd singapore=sgd taiwan=twd");
  return list;
}

const WordList& unit_words() {
  static const WordList list(
      "price pricing cost rate per a an each x gpu gpus card accelerator chip node instance server machine vm host");
  return list;
}

const WordList& other_price_words() {
  static const WordList list(
      "about and approx around at before best billed ca count est estimated ex excl excluding fee for from in inc incl "
      "including list min net non of on only our plus prices quote quoted tax the total unit vat whole with");
  return list;
}

bool is_unit(const std::string& word) {
  if (unit_words().has(word) || std::isdigit(static_cast<unsigned char>(word.front())) != 0) return true;
  const Phrase alone(word);
  return alone.period() || alone.market();
}

/// Unicode's block of currency signs, U+20A0 to U+20CF.
CurrencyCode sign_in(std::string_view text) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view sign = text.substr(at, 3);
    if (sign.size() == 3 && sign >= "\u20a0" && sign <= "\u20cf") return std::string(sign);
  }
  return std::nullopt;
}

CurrencyCode dollar_in(const std::vector<std::string>& words) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (!words[i].ends_with('$') && words[i] != "dollar" && words[i] != "dollars") continue;
    const std::string before = i > 0 ? words[i - 1] : "";
    // "ca. $2" is a rough price.
    if (dollar_nations().has(before) && (before != "ca" || words[i] != "$")) return dollar_nations().code(before);
    if (i + 1 < words.size() && dollar_nations().has(words[i + 1])) return dollar_nations().code(words[i + 1]);
    const bool prefixed = words[i] == before + '$' && !before.empty();
    return prefixed && !is_unit(before) && !other_price_words().has(before) ? as_code(words[i]) : "$";
  }
  return std::nullopt;
}

CurrencyCode currency_in(const Phrase& phrase, bool is_price) {
  const std::vector<std::string>& words = phrase.words();
  const bool terse = is_price && std::ranges::count_if(
                                     words, [](const std::string& word) { return word != "$" && !is_unit(word); }) == 1;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (auto code = plain_currencies().code(words[i])) return code;
    const bool announced = i > 0 && (words[i - 1] == "in" || words[i - 1] == "currency") &&
                           (i + 1 == words.size() || words[i + 1] == "per");
    if (auto code = doubtful_currencies().code(words[i]); code && (terse || announced)) return code;
  }
  if (auto sign = sign_in(phrase.foreign_word())) return sign;
  return phrase.has({"usd"}) ? "USD" : dollar_in(words);
}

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

std::string as_code(std::string_view word) {
  std::string code = printable(word);
  for (char& c : code) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return code;
}

CurrencyCode currency_in_prose(const Phrase& phrase) { return currency_in(phrase, false); }
CurrencyCode currency_of_price(const Phrase& phrase) { return currency_in(phrase, true); }

std::optional<std::string> unknown_word(const Phrase& phrase) {
  if (currency_of_price(phrase)) return std::nullopt;
  if (!phrase.foreign_word().empty()) return phrase.foreign_word();
  for (const std::string& word : phrase.words()) {
    if (!is_unit(word) && !other_price_words().has(word)) return word;
  }
  return std::nullopt;
}

CurrencyCode settle_currency(std::initializer_list<CurrencyCode> nearest_first) {
  static const WordList dollar_signed(
      "ARS AUD BBD BMD BND BRL BSD BZD CAD CLP COP CUP DOP FJD GYD HKD JMD KYD LRD MOP MXN NAD NIO NZD PESO SBD SGD "
      "SRD TTD TWD UYU XCD");
  CurrencyCode bare;
  for (const CurrencyCode& code : nearest_first) {
    if (code == "$") bare = "USD";
    if (code && code != "$") return !bare || code->ends_with('$') || dollar_signed.has(*code) ? code : bare;
  }
  return bare;
}

CurrencyCode currency_in_remarks(const CsvTable& table, std::size_t header) {
  CurrencyCode found;
  for (std::size_t i = 0; i < table.rows().size(); ++i) {
    const std::vector<std::string>& cells = table.rows()[i].cells;
    // A remark may hold the separator, but unlike an offer it has no price in a cell of its own.
    const auto has_digit = [](const std::string& cell) {
      return cell.find_first_of("0123456789") != std::string::npos;
    };
    if (i == header || (i > header && std::any_of(cells.begin() + 1, cells.end(), has_digit))) continue;
    const CurrencyCode code = currency_in_prose(Phrase(join(cells)));
    if (code && (!found || found == "$")) found = code;
  }
  return found;
}

Exchange::Exchange(const CsvTable& table, std::size_t header, const std::vector<Phrase>& headings,
                   const std::vector<std::size_t>& prices, const ExchangeRates& rates, CatalogBuilder& builder)
    : table_(table),
      header_(table.rows()[header]),
      rates_(rates),
      builder_(builder),
      remarked_(currency_in_remarks(table, header)) {
  for (const std::size_t i : prices) {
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
  const CurrencyCode own = own_currency(row, prices, labels);
  if (!own) {
    const bool has_cell = !labels.currency_cell.empty();
    refuse_two_currencies(table_, has_cell ? row : header_, has_cell ? labels.currency_cell : header_[column]);
  }
  const CurrencyCode listed = currency_of_price(Phrase(labels.currency_cell));
  if (settle_currency({own, listed}) == "USD" && settle_currency({listed}).value_or("USD") != "USD") {
    throw InputError("{}: {} is written in dollars, but the row's currency is {}; correct one of the two",
                     table_.where(row), prices.heading, quote(labels.currency_cell));
  }
  // Often only the first column of prices names the currency.
  const CurrencyCode stated =
      settle_currency({own, listed_or_as_written(labels.currency_cell), currency_of_price(labels.unit_cell),
                       prices.currency, columns_.begin()->second.currency, remarked_});
  const std::string code = stated.value_or("USD");
  first_lines_.emplace(code, row.line);
  const std::string name = printable(table_.name()) + ": " + prices.heading;
  if (!stated && prices.unknown_word) {
    builder_.warn(fmt::format("{} is taken to be in US dollars; if {} is a currency, give its --exchange-rate", name,
                              quote(*prices.unknown_word)));
  }
  if (code == "USD" || !rates_.contains(code)) return 1;
  builder_.warn(fmt::format("{} is converted at {:g} dollars for one {}", name, rates_.at(code), code));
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
