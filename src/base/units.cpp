#include "base/units.h"

#include <charconv>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace caravan {
namespace {

struct Unit {
  std::string_view name;
  double size;
};
using Units = std::span<const Unit>;

constexpr Unit kCounts[] = {{"", 1},    {"k", 1e3}, {"K", 1e3}, {"M", 1e6},  {"m", 1e6},
                            {"B", 1e9}, {"b", 1e9}, {"G", 1e9}, {"T", 1e12}, {"t", 1e12}};
constexpr Unit kLengths[] = {{"", 1}, {"k", 0x1p10}, {"K", 0x1p10}, {"M", 0x1p20}, {"m", 0x1p20}};
constexpr Unit kBytes[] = {{"B", 1},        {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30},
                           {"TiB", 0x1p40}, {"PiB", 0x1p50}, {"kB", 1e3},     {"KB", 1e3},
                           {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},    {"PB", 1e15}};
constexpr Unit kRates[] = {{"B/s", 1},        {"kB/s", 1e3},      {"MB/s", 1e6},      {"GB/s", 1e9},
                           {"TB/s", 1e12},    {"MiB/s", 0x1p20},  {"GiB/s", 0x1p30},  {"Mb/s", 1.25e5},
                           {"Gb/s", 1.25e8},  {"Tb/s", 1.25e11},  {"Mbps", 1.25e5},   {"Gbps", 1.25e8},
                           {"Tbps", 1.25e11}, {"Mbit/s", 1.25e5}, {"Gbit/s", 1.25e8}, {"Tbit/s", 1.25e11}};
constexpr Unit kFlopRates[] = {{"FLOP/s", 1}, {"MFLOP/s", 1e6}, {"GFLOP/s", 1e9}, {"TFLOP/s", 1e12}, {"PFLOP/s", 1e15}};
constexpr Unit kTimes[] = {{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"min", 60}, {"h", 3600}, {"d", 86400}};

/// Data sheets put a no-break space before a unit, and write micro in Greek.
std::string plain_unit(std::string_view unit) {
  for (const std::string_view space : {"\u00a0", "\u202f", "\u2009"}) {
    if (unit.starts_with(space)) unit.remove_prefix(space.size());
  }
  return std::string(unit == "\u00b5s" || unit == "\u03bcs" ? "us" : unit);
}

double parse(std::string_view text, std::string_view what, Units units, std::string_view example) {
  const std::string_view trimmed = trim(text);
  const char* const last = trimmed.data() + trimmed.size();
  double number = 0;
  const auto [end, error] = std::from_chars(trimmed.data(), last, number);
  if (error == std::errc() && number >= 0 && number < 1e30) {
    number = std::abs(number);  // -0
    const std::string unit = plain_unit(trim({end, static_cast<std::size_t>(last - end)}));
    if (unit.empty()) return number;
    for (const Unit& known : units) {
      if (known.name == unit) return number * known.size;
    }
  }
  throw InputError("{} is {}, but must be {}", what, quote(text), example);
}

/// `units` is in increasing order.
std::string format(double value, Units units, std::string_view gap = " ") {
  const Unit* best = &units.front();
  for (const Unit& unit : units) {
    if (std::abs(value) >= unit.size * 0.9995) best = &unit;
  }
  const double number = value / best->size;
  const double size = std::abs(number);
  const bool whole = best == &units.front() && number == std::floor(number);
  const int decimals = whole || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f}{}{}", number, decimals, gap, best->name);
}

}  // namespace

static std::int64_t whole_number(double count, std::string_view text, std::string_view what) {
  const double whole = std::round(count);
  if (whole > 0x1p62) throw InputError("{} is {}, which is too large", what, quote(text));
  if (std::abs(count - whole) > 1e-12 * count) {
    throw InputError("{} is {}, but must be a whole number", what, quote(text));
  }
  return static_cast<std::int64_t>(whole);
}

std::int64_t parse_count(std::string_view text, std::string_view what) {
  return whole_number(parse(text, what, kCounts, "a count such as 4096, 1e9 or 15T"), text, what);
}

std::int64_t parse_length(std::string_view text, std::string_view what) {
  return whole_number(parse(text, what, kLengths, "a count such as 4096 or 128k"), text, what);
}

Bytes parse_bytes(std::string_view text, std::string_view what) {
  return Bytes(parse(text, what, kBytes, "a size such as 80GiB or 64GB"));
}

Bandwidth parse_bandwidth(std::string_view text, std::string_view what) {
  return Bandwidth(parse(text, what, kRates, "a rate such as 400Gb/s (bits) or 50GB/s (bytes)"));
}

FlopRate parse_flop_rate(std::string_view text, std::string_view what) {
  return FlopRate(parse(text, what, kFlopRates, "a rate such as 989TFLOP/s"));
}

Seconds parse_seconds(std::string_view text, std::string_view what) {
  return Seconds(parse(text, what, kTimes, "a time such as 5us, 30s, 5min, 12h or 3d"));
}

std::string to_string(Bytes bytes) { return format(bytes.value(), Units(kBytes).first(6)); }
std::string to_string(Bandwidth rate) { return format(rate.value(), Units(kRates).first(5)); }
std::string to_string(FlopRate rate) { return format(rate.value(), kFlopRates); }

std::string to_string(Seconds time) {
  if (time == Seconds(0)) return "0 s";
  // Step times read best in seconds, so minutes start late.
  return format(time.value(), time < Seconds(1000) ? Units(kTimes).first(4) : Units(kTimes));
}

std::string to_string(Flops flops) {
  static constexpr Unit kUnits[] = {{"FLOP", 1},     {"kFLOP", 1e3},  {"MFLOP", 1e6}, {"GFLOP", 1e9},
                                    {"TFLOP", 1e12}, {"PFLOP", 1e15}, {"EFLOP", 1e18}};
  return format(flops.value(), kUnits);
}

std::string short_count(double count) {
  static constexpr Unit kUnits[] = {{"", 1}, {"k", 1e3}, {"M", 1e6}, {"B", 1e9}, {"T", 1e12}};
  return format(count, kUnits, "");
}

std::string with_commas(std::int64_t count) {
  std::string digits = std::to_string(count);
  const int sign = count < 0 ? 1 : 0;
  for (int at = static_cast<int>(digits.size()) - 3; at > sign; at -= 3) digits.insert(digits.begin() + at, ',');
  return digits;
}

}  // namespace caravan
