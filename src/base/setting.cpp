#include "base/setting.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <span>

#include "base/fields.h"
#include "base/presets.h"

namespace caravan {
namespace {

using Item = Setting::Item;
using Kind = Setting::Kind;

constexpr std::string_view kNegatable = "--[no-]";

bool turns_off(std::string_view spelling) { return spelling.starts_with("--no-"); }

struct Unit {
  std::string_view name;
  double size = 1;
};

/// From the largest.
std::span<const Unit> units_of(Kind kind) {
  static constexpr Unit kTimes[] = {{"d", 86400}, {"h", 3600}, {"min", 60}, {"s", 1}};
  static constexpr Unit kSizes[] = {{"GiB", 0x1p30}, {"GB", 1e9}, {"MiB", 0x1p20}, {"MB", 1e6},
                                    {"KiB", 0x1p10}, {"kB", 1e3}, {"B", 1}};
  static constexpr Unit kRates[] = {{"GB/s", 1e9}, {"MB/s", 1e6}, {"B/s", 1}};
  return kind == Kind::Time   ? std::span<const Unit>(kTimes)
         : kind == Kind::Size ? std::span<const Unit>(kSizes)
                              : kRates;
}

/// In the largest unit that keeps it short and exact: 10min, 5.5d, 1GiB.
std::string with_unit(double value, Kind kind) {
  if (value == 0) return "0";
  const std::span<const Unit> units = units_of(kind);
  const Unit& unit = *std::find_if(units.begin(), units.end() - 1, [&](const Unit& each) {
    return value >= each.size && std::fmod(value, each.size / 2) == 0;
  });
  return fmt::format("{}{}", value / unit.size, unit.name);
}

std::string text_of(const Item& item, Kind kind) {
  const bool is_quantity = kind == Kind::Time || kind == Kind::Size || kind == Kind::Rate;
  if (is_quantity) return with_unit(std::get<double>(item), kind);
  if (kind == Kind::Switch) return std::get<bool>(item) ? "on" : "off";
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, item);
}

double parse_number(const Setting& setting, std::string_view text, std::string_view what) {
  text = trim(text);
  double value = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  // Money comes in thousands and millions, as counts do.
  if (setting.placeholder == "USD" && error == std::errc() && end + 1 == text.end()) {
    const std::size_t power = std::string_view("kMB").find(*end == 'K' ? 'k' : *end);
    if (power != std::string_view::npos) value *= std::pow(1000, power + 1), ++end;
  }
  if (error != std::errc() || end != text.end() || !(value >= setting.min && value <= setting.max))
    throw InputError("{} is {}, but must be a number from {:g} to {:g}", what, quote(text), setting.min, setting.max);
  return value;
}

std::int64_t within_range(std::int64_t value, std::string_view what, std::int64_t min, std::int64_t max) {
  if (value >= min && value <= max) return value;
  throw InputError("{} is {}, but must be from {} to {}", what, value, with_commas(min), with_commas(max));
}

template <typename Tag>
double within_range(const Setting& setting, Quantity<Tag> value, std::string_view what) {
  const Quantity<Tag> min(setting.min);
  const Quantity<Tag> max(setting.max);
  if (value >= min && value <= max) return value.value();
  throw InputError("{} is {}, but must be from {} to {}", what, to_string(value), to_string(min), to_string(max));
}

std::string parse_choice(const Setting& setting, std::string_view text, std::string_view what) {
  std::string name = to_lower(trim(text));
  if (std::ranges::count(setting.choices, name) > 0) return name;
  throw InputError("{} is {}, but must be one of: {}", what, quote(text), join(setting.choices));
}

Item parse_item(const Setting& setting, std::string_view text, std::string_view what) {
  double number = 0;
  switch (setting.kind) {
    case Kind::Count:
      return within_range(setting.counts_in_binary ? parse_length(text, what) : parse_count(text, what), what,
                          static_cast<std::int64_t>(setting.min), static_cast<std::int64_t>(setting.max));
    case Kind::Choice: return parse_choice(setting, text, what);
    case Kind::Number: number = parse_number(setting, text, what); break;
    case Kind::Time: number = within_range(setting, parse_seconds(text, what), what); break;
    case Kind::Size: number = within_range(setting, parse_bytes(text, what), what); break;
    case Kind::Rate: number = within_range(setting, parse_bandwidth(text, what), what); break;
    default: return std::string(text);
  }
  if (setting.excludes_min && number == setting.min)
    throw InputError("{} is {}, but must be above {}", what, quote(text),
                     number == 0 ? "zero" : text_of(number, setting.kind));
  return number;
}

Item read_item(const Setting& setting, const Field& stored) {
  switch (setting.kind) {
    case Kind::Switch: return stored.flag();
    case Kind::Count:
      return stored.integer({static_cast<std::int64_t>(setting.min), static_cast<std::int64_t>(setting.max)});
    case Kind::Text: return stored.text();
    case Kind::Choice: return parse_choice(setting, stored.text(), stored.where());
    default: return stored.number(setting.min, setting.max);
  }
}

}  // namespace

std::int64_t parse_count(std::string_view text, std::string_view what, std::int64_t min, std::int64_t max) {
  return within_range(parse_count(text, what), what, min, max);
}

std::string shell_words(const std::vector<std::string>& words) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("+,-./:=_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  std::vector<std::string> quoted;
  for (const std::string& word : words) {
    std::string inner;
    for (const char c : word) inner += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
    quoted.push_back(!word.empty() && std::ranges::all_of(word, is_plain) ? word : fmt::format("'{}'", inner));
  }
  return join(quoted, " ");
}

bool Setting::is_negatable() const { return name.starts_with(kNegatable); }

std::string Setting::flag() const { return is_negatable() ? spellings().front() : spellings().back(); }

std::vector<std::string> Setting::spellings() const {
  if (is_negatable()) {
    const std::string stem = name.substr(kNegatable.size());
    return {fmt::format("--{}", stem), fmt::format("--no-{}", stem)};
  }
  const std::vector<std::string_view> names = split(name, ',');
  return {names.begin(), names.end()};
}

std::string Setting::key() const {
  const std::string typed = flag();
  std::string key = to_lower(typed.substr(turns_off(typed) ? 5 : typed.find_first_not_of('-')));
  std::ranges::replace(key, '-', '_');
  return key + (kind == Kind::Time ? "_s" : kind == Kind::Size ? "_bytes" : kind == Kind::Rate ? "_bytes_per_s" : "");
}

std::string Setting::meant_by(const std::string& word) const {
  return presets.empty() ? word : own_version(presets, word).value_or(word);
}

std::string Setting::full_help() const {
  std::string text = help;
  if (const std::size_t at = text.find("{}"); at != std::string::npos) {
    std::string all = join(choices);
    if (const std::size_t last = all.rfind(", "); last != std::string::npos) all.replace(last, 2, " or ");
    text.replace(at, 2, all);
  }
  const bool shows_value = !required && (!is_switch() || is_negatable());
  const std::string note = default_note ? *default_note : shows_value ? join(typed_value(), " ") : "";
  return note.empty() ? text : fmt::format("{} ({})", text, note);
}

void Setting::set(const Value& value, Origin from) {
  binding.put(binding.field, value, flag());
  (binding.origin != nullptr ? *binding.origin : own_origin) = from;
}

void Setting::parse(std::string_view spelling, const std::vector<std::string>& typed, Origin from) {
  std::vector<Item> items;
  if (is_switch()) items.emplace_back(!turns_off(spelling));
  for (const std::string& word : typed) {
    if (!is_list || takes_words()) {
      items.push_back(parse_item(*this, word, flag()));
      continue;
    }
    // With one more comma, an empty last item is seen too.
    const std::string list = word + ',';
    for (const std::string_view text : split(list, ',')) {
      if (text.empty()) throw InputError("{} is {}, but must be a list with no empty item", flag(), quote(word));
      items.push_back(parse_item(*this, text, flag()));
    }
  }
  set(items, from);
}

void Setting::read(const Field& stored, Origin from) {
  std::vector<Item> items;
  for (const Field& item : is_list ? stored.items() : std::vector{stored}) items.push_back(read_item(*this, item));
  binding.put(binding.field, items, stored.where());
  (binding.origin != nullptr ? *binding.origin : own_origin) = from;
}

std::vector<std::string> Setting::typed_value() const {
  std::vector<std::string> texts;
  for (const Item& item : value().value_or(std::vector<Item>())) texts.push_back(text_of(item, kind));
  return texts.empty() || takes_words() ? texts : std::vector{join(texts, ",")};
}

std::vector<std::string> Setting::words() const {
  std::vector<std::string> all = typed_value();
  if (all.empty() || is_positional()) return all;
  if (!is_switch()) {
    all.insert(all.begin(), flag());
    return all;
  }
  const bool is_off = !std::get<bool>(value()->front());
  all = spellings();
  std::erase_if(all, [&](const std::string& spelling) { return turns_off(spelling) != is_off; });
  return all;
}

}  // namespace caravan
