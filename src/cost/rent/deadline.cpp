#include "cost/rent/deadline.h"

#include <array>
#include <chrono>

#include "base/error.h"
#include "base/text.h"
#include "cost/offers/phrases.h"

namespace caravan::rent {
namespace {

std::tm local(std::time_t moment) {
  tzset();
  std::tm parts{};
  localtime_r(&moment, &parts);
  return parts;
}

std::string formatted(std::time_t moment, const std::string& format) {
  const std::tm parts = local(moment);
  std::array<char, 128> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format.c_str(), &parts)};
}

/// Takes what fits a format of strptime off the front of `text`.
std::optional<std::tm> take(std::string& text, const char* format) {
  std::tm parts{};
  const char* const rest = strptime(text.c_str(), format, &parts);
  if (rest == nullptr) return std::nullopt;
  text = std::string(trim(rest));
  return parts;
}

struct NamedDay {
  std::tm parts;
  bool comes_weekly = false;
};

std::optional<NamedDay> take_day(std::string& text, std::time_t now) {
  if (const auto date = take(text, "%Y-%m-%d")) {
    const bool exists = (std::chrono::year(date->tm_year + 1900) / (date->tm_mon + 1) / date->tm_mday).ok();
    return exists ? std::optional(NamedDay{*date}) : std::nullopt;
  }
  NamedDay day{local(now)};
  if (take(text, "tomorrow")) {
    ++day.parts.tm_mday;
  } else if (const auto weekday = take(text, "%a")) {
    day.parts.tm_mday += (weekday->tm_wday - day.parts.tm_wday + 7) % 7;
    day.comes_weekly = true;
  } else if (!take(text, "today")) {
    return std::nullopt;
  }
  return day;
}

std::optional<std::tm> take_clock(std::string& text) {
  if (text.empty()) return std::tm{.tm_sec = 59, .tm_min = 59, .tm_hour = 23};
  if (!take(text, "t")) take(text, "at");
  for (const char* format : {"%I:%M %p", "%I %p", "%H:%M:%S", "%H:%M"}) {
    if (const auto clock = take(text, format)) return clock;
  }
  return std::nullopt;
}

std::optional<std::time_t> moment_of(std::string text, std::time_t now) {
  const std::optional<NamedDay> day = take_day(text, now);
  const std::optional<std::tm> clock = day ? take_clock(text) : std::nullopt;
  if (!day || !clock) return std::nullopt;
  const std::optional<std::tm> zone = take(text, "z") ? std::optional(std::tm{}) : take(text, "%z");
  if (!text.empty()) return std::nullopt;
  const auto after = [&](int days) {
    std::tm parts = day->parts;
    parts.tm_mday += days;
    parts.tm_hour = clock->tm_hour;
    parts.tm_min = clock->tm_min;
    parts.tm_sec = clock->tm_sec;
    parts.tm_isdst = -1;
    return zone ? timegm(&parts) - zone->tm_gmtoff : std::mktime(&parts);
  };
  return after(day->comes_weekly && after(0) <= now ? 7 : 0);
}

std::optional<Seconds> length_of(std::string_view text) {
  try {
    return parse_seconds(text, "");
  } catch (const InputError&) {
    const offers::Phrase words(text);
    const bool is_count_of_units = words.words().size() == 2 && text.starts_with(words.words().front());
    return is_count_of_units ? words.duration(std::nullopt) : std::nullopt;
  }
}

}  // namespace

Deadline parse_deadline(std::string_view text, std::string_view what, std::time_t now) {
  const std::string typed = to_lower(trim(text));
  const std::optional<std::time_t> moment = moment_of(typed, now);
  const std::optional<Seconds> left = moment ? std::optional(Seconds(std::difftime(*moment, now))) : length_of(typed);
  if (!left) {
    throw InputError(
        "{} is {}, but must be a time such as 12h or 3d, a day such as friday, tomorrow or 2027-01-08, or a day with "
        "its hour, as in 2027-01-08T17:00",
        what, quote(text));
  }
  if (moment && *moment <= now)
    throw InputError("{} is {}, but {} has passed", what, quote(text), moment_in_words(*moment));
  if (*left <= Seconds(0)) throw InputError("{} is {}, but must be above zero", what, quote(text));
  if (*left > offers::kLongestTerm) throw InputError("{} is {}, but must be at most 100 years away", what, quote(text));
  return {*left, moment};
}

Deadline Deadline::parse(std::string_view text, std::string_view what) {
  return parse_deadline(text, what, std::time(nullptr));
}

std::string Deadline::text() const { return moment ? moment_in_iso_8601(*moment) : fmt::format("{}s", left.value()); }

std::string moment_in_words(std::time_t moment) { return formatted(moment, "%A %Y-%m-%d %H:%M %Z"); }

std::string moment_in_iso_8601(std::time_t moment) {
  std::string text = formatted(moment, "%Y-%m-%dT%H:%M:%S%z");
  return text.insert(text.size() - 2, 1, ':');
}

}  // namespace caravan::rent
