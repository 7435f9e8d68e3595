#include "cost/offers/phrases.h"

#include <algorithm>
#include <charconv>

#include "base/spelling.h"
#include "cost/offers/currencies.h"

namespace caravan::offers {
namespace {

constexpr std::pair<std::string_view, std::string_view> kSigns[] = {
    {"C$", "cad"},      {"A$", "aud"},       {"S$", "sgd"},     {"R$", "brl"},     {"NT$", "twd"},
    {"MX$", "mxn"},     {"$", "$"},          {"\u20ac", "eur"}, {"\u00a3", "gbp"}, {"\u0080", "eur"},
    {"\u00a5", "yen"},  {"\u20b9", "inr"},   {"\u20a9", "krw"}, {"\u20bd", "rub"}, {"\u20aa", "ils"},
    {"\u20ba", "lira"}, {"\u20ab", "vnd"},   {"\u20b1", "php"}, {"\u20b4", "uah"}, {"\u20a6", "ngn"},
    {"\u0e3f", "thb"},  {"\uffe5", "yen"},   {"\u5186", "jpy"}, {"\u5143", "cny"}, {"z\u0142", "pln"},
    {"K\u010d", "czk"}, {"\u00a2", "cents"}, {"\u00d7", "x"},   {"/", "per"},      {"#", "count"}};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }

/// The length of the number or the word that `text` starts with.
std::size_t word_length(std::string_view text) {
  const auto at = [&](std::size_t i) { return i < text.size() ? text[i] : ' '; };
  std::size_t length = 0;
  while (is_digit(at(length)) || (length > 0 && (at(length) == '.' || at(length) == ',') && is_digit(at(length + 1)))) {
    ++length;
  }
  if (length > 0) return length;
  while (is_upper(at(length))) ++length;
  // "GPUCount" is two words, and "GPUs" one.
  if (length > 2 && is_lower(at(length)) && is_lower(at(length + 1))) return length - 1;
  while (is_lower(at(length))) ++length;
  return length;
}

/// The length of the characters beyond ASCII that `text` starts with, up to a known sign, a space or a mark.
std::size_t foreign_length(std::string_view text) {
  const auto ends_word = [](std::string_view rest) {
    const auto starts = [&](std::string_view start) { return rest.starts_with(start); };
    // The rest of Latin-1's signs, general punctuation, and mathematical operators.
    constexpr std::string_view kMarks[] = {"\xc2", "\xe2\x80", "\xe2\x88", "\xe2\x89"};
    return static_cast<unsigned char>(rest.front()) < 0x80 || std::ranges::any_of(kMarks, starts) ||
           std::ranges::any_of(kSigns, [&](const auto& sign) { return starts(sign.first); });
  };
  const bool starts_character = static_cast<unsigned char>(text.front()) >= 0xc0;
  std::size_t length = 0;
  while (starts_character && length < text.size() && !ends_word(text.substr(length))) ++length;
  return length;
}

std::optional<double> number_in(std::string word) {
  if (!is_digit(word[0])) return std::nullopt;
  if (const std::size_t comma = word.find(','); comma != std::string::npos) {
    word[comma] = '.';
    if (word.size() - comma == 4) word.erase(comma, 1);
  }
  double value = 0;
  std::from_chars(word.data(), word.data() + word.size(), value);
  return value;
}

std::optional<Seconds> period_of(std::string_view word) {
  if (is_among(word, {"h", "hr", "hrs", "hour", "hours", "hourly"})) return kBilledHour;
  if (is_among(word, {"mo", "mos", "mth", "month", "months", "monthly"})) return kBilledMonth;
  if (is_among(word, {"d", "day", "days", "daily"})) return 24 * kBilledHour;
  if (is_among(word, {"wk", "week", "weeks", "weekly"})) return 168 * kBilledHour;
  if (is_among(word, {"y", "yr", "yrs", "year", "years", "yearly", "annual", "annum"})) return 12 * kBilledMonth;
  if (is_among(word, {"minute", "minutes"})) return Seconds(60);
  if (is_among(word, {"sec", "second", "seconds"})) return Seconds(1);
  return std::nullopt;
}

bool is_gpu(std::string_view word) { return is_among(word, {"gpu", "card", "accelerator", "chip"}); }
bool is_node(std::string_view word) { return is_among(word, {"node", "instance", "server", "machine", "vm", "host"}); }

bool is_price(const Phrase& heading) {
  if (heading.has({"storage", "egress", "setup", "disk", "exchange", "fx", "upfront", "discount"})) return false;
  if (heading.has({"price", "pricing", "cost", "rate", "hourly", "monthly"}) || currency_in_prose(heading)) return true;
  return heading.has({"per"}) && heading.period() && !heading.has({"commitment", "term"});
}

}  // namespace

Phrase::Phrase(std::string_view text) : in_bytes_(text.find("GB/s") != std::string_view::npos) {
  while (!text.empty()) {
    const auto* sign = std::ranges::find_if(kSigns, [&](const auto& known) { return text.starts_with(known.first); });
    if (sign != std::end(kSigns)) {
      words_.emplace_back(sign->second);
      text.remove_prefix(sign->first.size());
      continue;
    }
    if (const std::size_t length = foreign_length(text)) {
      if (foreign_word_.empty()) foreign_word_ = text.substr(0, length);
      text.remove_prefix(length);
      continue;
    }
    const std::size_t length = word_length(text);
    if (length > 0) words_.push_back(to_lower(text.substr(0, length)));
    const bool prefixes_dollar = length > 0 && length <= 3 && text.substr(length).starts_with('$');
    if (prefixes_dollar) words_.push_back(words_.back() + '$');
    text.remove_prefix(prefixes_dollar ? length + 1 : std::max<std::size_t>(length, 1));
  }
}

bool Phrase::has(std::initializer_list<std::string_view> words) const {
  return std::ranges::find_first_of(words_, words) != words_.end();
}

bool Phrase::only(std::initializer_list<std::string_view> words) const {
  return std::ranges::all_of(words_, [&](const std::string& word) { return std::ranges::count(words, word) > 0; });
}

std::optional<Seconds> Phrase::period() const {
  for (const std::string& word : words_) {
    if (const std::optional<Seconds> own = period_of(word)) return own;
  }
  return std::nullopt;
}

std::optional<Seconds> Phrase::price_period() const {
  std::optional<Seconds> said;
  bool several = false;
  bool after_per = false;
  for (const std::string& word : words_) {
    const std::optional<Seconds> own = period_of(word);
    if (own && after_per && !word.ends_with("ly")) return own;
    after_per = word == "per" || (after_per && (is_gpu(word) || is_node(word)));
    if (!own) continue;
    several = several || (said && said != own);
    said = own;
  }
  return several ? std::nullopt : said;
}

std::optional<Market> Phrase::market() const {
  if (has({"spot", "preemptible", "preemptable", "interruptible"}))
    return has({"non", "not"}) ? Market::OnDemand : Market::Spot;
  if (has({"reserved", "reservation", "committed", "commit", "contract"})) return Market::Reserved;
  if (has({"demand", "ondemand", "od", "payg"})) return Market::OnDemand;
  return std::nullopt;
}

std::optional<bool> Phrase::per_gpu() const {
  std::optional<bool> said;
  bool both = false;
  for (auto word = words_.begin(); word != words_.end(); ++word) {
    const bool node = is_node(*word);
    const bool gpu = is_gpu(*word);
    if (!node && !gpu) continue;
    const std::string_view before = word == words_.begin() ? std::string_view() : word[-1];
    // "8-GPU", "8x GPU" and "GPU server" describe a node.
    const bool counts =
        before == "x" || (!before.empty() && is_digit(before[0]) && number_in(word[-1]) <= 72 && before != "1");
    const bool qualifies = word + 1 != words_.end() && is_among(word[1], {"node", "instance", "server", "machine"});
    if (gpu && (counts || qualifies)) continue;
    if (before == "per") return gpu;
    both = both || said == node;
    said = gpu;
  }
  return both ? std::nullopt : said;
}

std::optional<Seconds> Phrase::duration(std::optional<Seconds> unit) const {
  const auto number = std::ranges::find_if(words_, [](const std::string& word) { return is_digit(word.front()); });
  if (number == words_.end()) return words_.size() == 1 || only({"month", "to"}) ? period() : std::nullopt;
  const double count = number_in(*number).value();
  if (const std::optional<Seconds> own = number + 1 != words_.end() ? period_of(number[1]) : std::nullopt) {
    // "1 year, paid monthly" is a year, while "1 year 6 months" is not.
    for (auto word = number + 1; word + 1 != words_.end(); ++word) {
      const std::optional<Seconds> other = period_of(word[1]);
      const std::optional<double> more = number_in(*word);
      if (more && other && other != own && *more * *other != count * *own) return std::nullopt;
    }
    return count * *own;
  }
  if (period()) unit = price_period();
  return unit ? std::optional(count * *unit) : std::nullopt;
}

std::optional<Seconds> Phrase::take_term() {
  for (auto word = words_.begin(); words_.end() - word >= 2; ++word) {
    if (!is_digit(word->front()) || (word != words_.begin() && word[-1] == "per")) continue;
    const std::optional<Seconds> term = Phrase(*word + ' ' + word[1]).duration(std::nullopt);
    if (!term || *term <= 24 * kBilledHour) continue;
    words_.erase(word, word + 2);
    return term;
  }
  return std::nullopt;
}

std::optional<Network> Phrase::network(double ports) const {
  double gigabits = has({"xdr"}) ? 800 : has({"ndr"}) ? 400 : has({"hdr"}) ? 200 : has({"edr"}) ? 100 : 0;
  const bool roce = has({"roce", "ro", "rocev"});
  const bool infiniband = !roce && (gigabits > 0 || has({"infiniband", "infini", "ib"}));
  const bool rdma = infiniband || roce || has({"rdma"});
  const auto word = [&](std::size_t i) { return i < words_.size() ? std::string_view(words_[i]) : ""; };
  bool rated = false;
  for (std::size_t i = 0; i < words_.size(); ++i) {
    const std::optional<double> number = number_in(words_[i]);
    if (!number || word(i - 1).ends_with('v') || word(i - 1) == "cx") continue;
    if (word(i + 1) == "x" ? *number <= 32 : word(i - 1) == "x" && rated) {
      ports = *number;
    } else if (!rated) {
      const bool tera = word(i + 1) == "t" || word(i + 1).starts_with("tb");
      gigabits = *number * (tera ? 1e3 : word(i + 1).starts_with("mb") ? 1e-3 : 1) * (in_bytes_ ? 8 : 1);
      rated = true;
    }
  }
  if (gigabits == 0 && rdma) gigabits = 100;  // the slowest that is still sold
  gigabits *= ports;
  if (gigabits < 1e-3 || gigabits > 1e6) return std::nullopt;
  // Nobody sells several hundred gigabits for TCP alone.
  const bool fast = gigabits > 200 && !has({"ethernet", "eth", "tcp"});
  return Network{Bandwidth(gigabits * 1e9 / 8), has({"efa"})   ? Fabric::Efa
                                                : infiniband   ? Fabric::InfiniBand
                                                : rdma || fast ? Fabric::Rdma
                                                               : Fabric::Ethernet};
}

std::optional<bool> yes_or_no(std::string_view cell) {
  const std::string word = to_lower(cell);
  if (is_among(word,
               {"yes", "y", "true", "t", "1", "1.0", "x", "\u2713", "\u2714", "\u2705", "ja", "oui", "wahr", "vrai"}))
    return true;
  if (is_among(word, {"", "no", "n", "false", "f", "0", "0.0", "-", "\u2013", "\u2014", "n/a", "na", "none", "tbd",
                      "nein", "non", "falsch", "faux"})) {
    return false;
  }
  return std::nullopt;
}

Role role_of(const Phrase& heading) {
  const bool gpu = heading.has({"gpu", "gpus", "accelerator", "accelerators", "card", "cards", "chip", "chips"});
  const bool node = heading.has({"node", "nodes", "servers", "machines", "instances"});
  const bool count = heading.has({"count", "number", "num", "no", "n", "qty", "quantity", "x"});
  if (heading.words().empty()) return Role::Other;
  if (heading.has({"currency", "ccy"})) return Role::Currency;
  if (heading.only({"price", "pricing", "billing", "billed", "unit", "basis", "per", "period"}) &&
      heading.has({"unit", "basis", "per", "period"}) &&
      heading.words().front() + heading.words().back() != "unitprice") {
    return Role::Unit;
  }
  if (heading.has({"market", "tier", "purchase"}) && !heading.has({"price"})) return Role::Market;
  if (heading.has({"price", "pricing", "billing"}) && heading.has({"type", "model"})) return Role::Market;
  if (heading.has({"network", "networking", "fabric", "infiniband", "infini", "ib", "nic", "interconnect"}))
    return Role::Network;
  if (is_price(heading)) return Role::Price;
  if (heading.has({"commitment", "commit", "term", "contract", "duration"})) return Role::Commitment;
  if (heading.has({"vram"}) || (gpu && heading.has({"memory", "mem", "ram", "gb"}))) return Role::GpuMemory;
  if (heading.has({"ram"}) || (heading.has({"host", "system"}) && heading.has({"memory"}))) return Role::HostMemory;
  if (heading.has({"memory", "mem"})) return Role::GpuMemory;
  if (heading.has({"form", "variant", "nvlink", "interface"})) return Role::Form;
  if (gpu && heading.has({"total", "available", "vendor"})) return Role::Other;
  if (gpu && (count || node || heading.has({"per", "gpus", "accelerators", "cards", "chips"}))) return Role::Gpus;
  if (gpu || heading.only({"model", "hardware", "device"})) return Role::Gpu;
  if (heading.has({"nodes", "servers", "machines", "instances", "available"}) || (node && count)) return Role::Nodes;
  if (count && heading.only({"count", "qty", "quantity", "per", "node"})) return Role::Gpus;
  if (heading.has({"provider", "vendor", "supplier", "cloud", "company", "seller"})) return Role::Provider;
  if (heading.has({"region", "location", "zone", "datacenter", "site", "country"})) return Role::Region;
  if (heading.has({"spot", "preemptible", "interruptible"})) return Role::Spot;
  if (heading.has({"instance", "sku", "name", "offer", "product", "machine", "node"})) return Role::Instance;
  return heading.only({"type", "billing"}) ? Role::Market : Role::Other;
}

}  // namespace caravan::offers
