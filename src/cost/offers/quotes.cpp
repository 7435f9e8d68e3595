// A sheet of quotes that someone typed. docs/cost.md lists its columns.
#include <algorithm>
#include <cmath>
#include <set>

#include "cost/offers/currencies.h"

namespace caravan::offers {
namespace {

/// As 17.500 and 2,125 do.
bool reads_two_ways(std::string_view number) {
  const std::size_t mark = number.find_first_not_of("0123456789");
  return mark >= 1 && mark <= 3 && number.size() == mark + 4 && number[0] != '0' &&
         (number[mark] == '.' || number[mark] == ',');
}

/// Leaves the number of a cell such as "$ 2,49 / GPU-hr", and returns the rest.
std::string take_off_words(std::string& cell) {
  constexpr std::string_view kDigits = "0123456789";
  std::size_t first = cell.find_first_of(kDigits);
  if (first == std::string::npos || is_number(cell)) return "";
  const std::size_t end = cell.find_last_of(kDigits) + 1;
  if (first > 0 && cell[first - 1] == '.') --first;
  const std::string before = cell.substr(0, first);
  const std::string words = before + ' ' + cell.substr(end);
  const std::string number = cell.substr(first, end - first);
  // "17k" is not 17.
  if (!is_number(number) || Phrase(words).has({"k", "m", "c", "ct", "cents"})) return "";
  const bool negative = before.find_first_of("-(") != std::string::npos || before.find("\u2212") != std::string::npos ||
                        before.find("\u2013") != std::string::npos || before.find("\u2014") != std::string::npos ||
                        cell.substr(end) == "-";
  cell = (negative ? "-" : "") + number;
  return words;
}

/// "Spot" or "1-year reserved", which may head prices as well as answers.
bool is_bare_market(Phrase heading) {
  heading.take_term();
  return heading.market() && heading.only({"on", "demand", "ondemand", "spot", "preemptible", "reserved"});
}

bool holds_amounts(const CsvTable& table, std::size_t header, std::size_t column) {
  for (std::size_t i = header + 1; i < std::min(table.rows().size(), header + kMaxTitleRows); ++i) {
    std::string cell(table.rows()[i][column]);
    const Phrase words(take_off_words(cell));
    if (currency_of_price(words) || (is_number(cell) && cell != "0" && cell != "1" && !words.period())) return true;
  }
  return false;
}

/// Null for a row that is skipped.
const Chip* chip_of(const Listing& listing) {
  return choose_chip(parse_gpu_name(listing.offer.accelerator), listing.form, listing.gpu_memories).chip;
}

/// Whether an amount that names no period can only be for an hour. Rents follow a GPU's memory closely enough that a
/// day's lies above this range, which is $0.16 to $20 for an H100, and a minute's below it.
bool is_surely_hourly(double dollars_for_a_gpu, const Listing& listing) {
  const Chip* const chip = chip_of(listing);
  if (chip == nullptr || dollars_for_a_gpu == 0) return true;
  const double for_a_gib = dollars_for_a_gpu / (chip->memory / kGiB);
  return for_a_gib >= 0.002 && for_a_gib <= 0.25;
}

class QuoteSheet {
 public:
  QuoteSheet(CsvTable& table, std::size_t header) : table_(table), header_row_(header), header_(table.rows()[header]) {
    for (std::size_t i = 0; i < header_.cells.size(); ++i) {
      Phrase& heading = headings_.emplace_back(header_[i] == "#" ? "" : header_[i]);
      Role role = role_of(heading);
      if (is_bare_market(heading) && holds_amounts(table, header, i)) role = Role::Price;
      terms_.push_back(role == Role::Price ? heading.take_term() : std::nullopt);
      columns_[role].push_back(i);
    }
    // "GPUs" may head their names.
    if (!has(Role::Gpu) && has(Role::Gpus) && header + 1 < table.rows().size()) {
      std::vector<std::size_t>& counts = columns_[Role::Gpus];
      if (is_number(table.rows()[header + 1][counts.front()])) return;
      columns_[Role::Gpu] = {counts.front()};
      counts.erase(counts.begin());
    }
  }

  bool is_complete() const { return has(Role::Gpu) && has(Role::Price); }

  void read(const std::string& provider, const ExchangeRates& rates, CatalogBuilder& builder) {
    table_.rewrite([&](CsvRow& row) {
      if (row.line <= header_.line) return;
      for (const Role role : {Role::Price, Role::Gpus, Role::Nodes, Role::GpuMemory, Role::HostMemory}) {
        for (const std::size_t i : columns_[role]) {
          if (i >= row.cells.size()) continue;
          if (std::string words = take_off_words(row.cells[i]); !words.empty())
            words_[{row.line, i}] = std::move(words);
        }
      }
    });
    unit_column_ = find_unit_column();
    Exchange exchange(table_, header_row_, headings_, columns_[Role::Price], rates, builder);
    for (const CsvRow& row : table_.rows()) {
      if (row.line > header_.line) read_row(row, provider, exchange, builder);
    }
    exchange.check();
  }

 private:
  bool has(Role role) const { return columns_.contains(role) && !columns_.at(role).empty(); }
  std::size_t column(Role role) const { return has(role) ? columns_.at(role).front() : CsvTable::kMaxCells; }
  std::string_view cell(const CsvRow& row, Role role) const { return row[column(role)]; }
  Phrase words(const CsvRow& row, std::size_t i) const {
    const auto found = words_.find({row.line, i});
    return Phrase(found == words_.end() ? "" : found->second);
  }
  std::optional<double> whole(const CsvRow& row, Role role) const {
    if (!is_number(cell(row, role))) return std::nullopt;
    return table_.number(row, column(role), header_[column(role)], CsvTable::Expected::Whole);
  }
  [[noreturn]] void refuse(const CsvRow& row, std::size_t i, std::string_view rule) const {
    throw InputError("{}: {} is {}, but {}", table_.where(row), quote(header_[i]), quote(row[i]), rule);
  }

  /// Often only one column of prices spells out its unit. A reservation's may be another than the rest share.
  std::size_t find_unit_column() const {
    for (const std::size_t i : columns_.at(Role::Price)) {
      if (headings_[i].period() && !terms_[i] && headings_[i].market() != Market::Reserved) return i;
    }
    return column(Role::Price);
  }

  bool is_spot(const CsvRow& row) const {
    const std::string_view said = cell(row, Role::Spot);
    if (const auto answer = yes_or_no(said)) return *answer;
    const Phrase words(said);
    if (words.has({"yes", "no"})) return words.has({"yes"});
    if (!words.market()) refuse(row, column(Role::Spot), "must be yes or no");
    return words.market() == Market::Spot;
  }

  Market market(const CsvRow& row, std::size_t i, bool committed) const {
    if (const auto own = headings_[i].market()) return *own;
    if (terms_[i]) return Market::Reserved;
    if (is_spot(row)) return Market::Spot;
    const Phrase named(cell(row, Role::Market));
    if (const auto said = named.market()) return *said;
    if (const auto said = Phrase(cell(row, Role::Commitment)).market()) return *said;
    return committed ? Market::Reserved : Market::OnDemand;
  }

  std::optional<Seconds> commitment(const CsvRow& row) const {
    const Phrase term(cell(row, Role::Commitment));
    if (term.only({"none", "no", "n", "per", "a", "na", "0", "on", "demand", "spot", "hourly"})) {
      const Phrase market(cell(row, Role::Market));
      if (market.has({"hourly"})) return std::nullopt;
      const auto length = market.duration(std::nullopt);
      if (!length && Phrase(market).take_term())
        refuse(row, column(Role::Market), "must name one term, such as reserved 18 months");
      return length;
    }
    const auto length = term.duration(headings_[column(Role::Commitment)].period());
    if (!length) refuse(row, column(Role::Commitment), "must be one time with its unit, such as 6 months");
    return length == Seconds(0) ? std::nullopt : length;
  }

  /// In dollars for a node and an hour.
  double price(const CsvRow& row, std::size_t i, const Listing& listing, Exchange& exchange,
               CatalogBuilder& builder) const {
    const double gpus = listing.gpus;
    const double amount = table_.number(row, i, quote(header_[i]));
    if (headings_[i].has({"cent", "cents"})) refuse(row, i, "prices must be in dollars, not in cents");
    if (amount < 0) refuse(row, i, "a price cannot be negative");
    std::optional<bool> per_gpu;
    std::optional<Seconds> period;
    for (const Phrase& phrase : {words(row, i), Phrase(cell(row, Role::Unit)), headings_[i]}) {
      if (!per_gpu) per_gpu = phrase.per_gpu();
      if (!period) period = phrase.price_period();
    }
    // A column with a period of its own, such as "monthly" beside "per GPU hour", may as well be the node's total.
    const Phrase& unit_heading = headings_[unit_column_];
    const bool borrows =
        !per_gpu && (!period || period == unit_heading.price_period() || unit_heading.per_gpu() != true);
    if (borrows) per_gpu = unit_heading.per_gpu();
    if (!period) period = unit_heading.price_period();
    const double rate =
        exchange.rate(row, i, {words(row, i), cell(row, Role::Currency), Phrase(cell(row, Role::Unit))});
    const double dollars =
        amount * rate * (per_gpu.value_or(false) ? gpus : 1) / (period.value_or(kBilledHour) / kBilledHour);
    // No discount is that deep, and no surcharge that high: the other column's unit is not this one's.
    const double first = listing.prices.empty() ? dollars : listing.prices.front().dollars;
    const bool is_far_off = borrows && first > 0 && (dollars < first / 6 || dollars > 3 * first);
    if ((!per_gpu || is_far_off) && gpus > 1 && amount > 0 && chip_of(listing) != nullptr) {
      refuse(row, i,
             fmt::format("its unit is ambiguous: it may be for one GPU or for the node's {:g}; head the column 'price "
                         "per GPU hour' or 'price per node hour'",
                         gpus));
    }
    if (!period && gpus > 0 && !is_surely_hourly(dollars / gpus, listing)) {
      refuse(row, i,
             "its unit is ambiguous: it names no one period, and is no usual price for an hour; head the column as in "
             "'price per GPU hour' or 'price per node month'");
    }
    if (!period) builder.warn(printable(table_.name()) + ": " + quote(header_[i]) + " is taken to be for an hour");
    // The range spans a factor of 1,000, so at most one reading of such a number lies in it.
    if (reads_two_ways(row[i]) && gpus > 0 && (dollars / gpus < 0.05 || dollars / gpus > 50)) {
      refuse(row, i,
             fmt::format(
                 "that makes ${:.3g} for a GPU and an hour; write it without grouped digits, or with a fourth decimal",
                 dollars / gpus));
    }
    return dollars;
  }

  void read_hardware(const CsvRow& row, Listing& listing) const {
    const std::optional<int> named = parse_gpu_name(listing.offer.accelerator).count;
    const std::optional<double> count = whole(row, Role::Gpus);
    if (!count && !cell(row, Role::Gpus).empty()) refuse(row, column(Role::Gpus), "must be a number");
    if (!count && !named) listing.assumed.emplace_back("the GPUs in a node are not stated: taken as one");
    if (count && named && *count != *named) {
      listing.assumed.push_back(fmt::format("the name has {} and {} has {:g}: taken as {} a node",
                                            counted(*named, "GPU"), quote(header_[column(Role::Gpus)]), *count,
                                            *named));
    }
    listing.gpus = named ? *named : count.value_or(1);
    if (const auto size = whole(row, Role::GpuMemory); size > 0) listing.gpu_memories = {*size * kGiB};
    if (const auto size = whole(row, Role::HostMemory); size > 0) {
      listing.host_memory = *size * kGiB * (words(row, column(Role::HostMemory)).has({"tb", "tib"}) ? 1000 : 1);
    }
    listing.form = form_in(cell(row, Role::Form));
    if (Phrase(cell(row, Role::Form)).has({"yes", "true"}) || to_lower(cell(row, Role::Form)) == "nvlink")
      listing.form = Form::Sxm;
    if (!has(Role::Network)) return;
    for (const std::size_t i : columns_.at(Role::Network)) {
      const std::string text = to_lower(row[i]);
      const bool nvlink = text.find("nvlink") != std::string::npos;
      if (!listing.form) listing.form = nvlink ? Form::Sxm : form_in(text);
      const Phrase said(row[i]);
      if ((nvlink || form_in(text)) && !said.has({"ib", "infiniband", "infini", "ethernet", "ndr", "hdr"})) continue;
      if (said.only({"no", "none", "false", "0"})) continue;
      const Phrase phrase(fmt::format("{} {}", row[i], header_[i]));
      if (!listing.network) listing.network = phrase.network(phrase.has({"gpu"}) ? listing.gpus : 1);
    }
  }

  void read_row(const CsvRow& row, const std::string& provider, Exchange& exchange, CatalogBuilder& builder) {
    if (row.cells.size() > header_.cells.size() && is_number(row[column(Role::Price) + 1])) {
      throw InputError("{} has more cells than there are headings; put a number with a comma in quotes",
                       table_.where(row));
    }
    Listing listing;
    Offer& offer = listing.offer;
    offer.accelerator = cell(row, Role::Gpu);
    if (offer.accelerator.empty()) return builder.skip(row, "no GPU is named", quote(join(row.cells)));
    if (row.cells == header_.cells) return builder.skip(row, "the headings again", quote(join(row.cells)));
    offer.provider = cell(row, Role::Provider).empty() ? provider : cell(row, Role::Provider);
    offer.region = cell(row, Role::Region);
    const std::optional<Seconds> term = commitment(row);
    read_hardware(row, listing);
    offer.instance = cell(row, Role::Instance);
    offer.skypilot = {.region = offer.region, .instance = offer.instance};
    if (offer.instance.empty()) {
      offer.instance =
          (parse_gpu_name(offer.accelerator).count ? "" : fmt::format("{:g}x ", listing.gpus)) + offer.accelerator;
    }
    if (const auto nodes = whole(row, Role::Nodes)) {
      if (*nodes == 0) return builder.skip(row, "no node is available", quote(offer.instance));
      if (*nodes < 1 || *nodes > 1e6 || *nodes != std::floor(*nodes))
        refuse(row, column(Role::Nodes), "must be a count of nodes");
      offer.nodes_available = static_cast<int>(*nodes);
    }
    std::vector<std::size_t> worded;
    for (const std::size_t i : columns_[Role::Price]) {
      // "TBD" is no price, while "2-3" is a mistake.
      if (row[i].find_first_of("0123456789") == std::string_view::npos) {
        if (!row[i].empty()) worded.push_back(i);
        continue;
      }
      const Market kind = market(row, i, term.has_value());
      const double dollars = price(row, i, listing, exchange, builder);
      std::optional<Seconds> length;
      if (kind == Market::Reserved) length = terms_[i] ? terms_[i] : term;
      // Later columns of the same market and term are totals and conversions of the first.
      const bool again = std::ranges::any_of(
          listing.prices, [&](const Price& other) { return other.market == kind && other.commitment == length; });
      if (!again) listing.prices.push_back({kind, dollars, length});
    }
    // A row without any price is listed as skipped.
    for (const std::size_t i : worded) {
      if (listing.prices.empty() || !warned_columns_.insert(i).second) continue;
      builder.warn(fmt::format("{}: {} is {}, which is no price; such cells are left out", printable(table_.where(row)),
                               quote(header_[i]), quote(row[i])));
    }
    builder.add(row, std::move(listing));
    builder.check_limits();
  }

  CsvTable& table_;
  std::size_t header_row_;
  std::size_t unit_column_ = 0;
  CsvRow header_;
  std::vector<Phrase> headings_;
  /// The commitment that each heading names.
  std::vector<std::optional<Seconds>> terms_;
  std::map<Role, std::vector<std::size_t>> columns_;
  /// What stood beside a number, by line and column.
  std::map<std::pair<int, std::size_t>, std::string> words_;
  std::set<std::size_t> warned_columns_;
};

}  // namespace

bool read_quotes(CsvTable& table, const std::string& provider, const ExchangeRates& rates, CatalogBuilder& builder) {
  // A title such as "GPU quotes, prices in USD" looks like headings too, so the row that names the most columns wins.
  std::optional<std::size_t> best;
  std::ptrdiff_t most = 0;
  for (std::size_t i = 0; i < std::min(table.rows().size(), kMaxTitleRows); ++i) {
    const std::vector<std::string>& cells = table.rows()[i].cells;
    if (std::ranges::any_of(cells, is_number) && best) break;
    const auto named =
        std::ranges::count_if(cells, [](const auto& cell) { return role_of(Phrase(cell)) != Role::Other; });
    if (named <= most || !QuoteSheet(table, i).is_complete()) continue;
    best = i;
    most = named;
  }
  if (!best) return false;
  builder.open(table, *best);
  QuoteSheet(table, *best).read(provider, rates, builder);
  return true;
}

}  // namespace caravan::offers
