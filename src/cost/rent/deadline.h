#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "base/units.h"

namespace caravan::rent {

struct Deadline {
  static constexpr std::string_view kTypeName = "Deadline";
  /// As `parse_deadline` does, at the present moment.
  static Deadline parse(std::string_view text, std::string_view what);
  std::string text() const;

  /// From now.
  Seconds left;
  /// None if it was given as a length of time.
  std::optional<std::time_t> moment;
};

/// A length of time, or a day and perhaps a time of day: "3d", "friday", "tomorrow 9am", "2027-01-08T17:00". A day
/// lasts until its end, in local time. `what` names the flag for an error.
Deadline parse_deadline(std::string_view text, std::string_view what, std::time_t now);

/// "Friday 2027-01-08 17:00 CET"
std::string moment_in_words(std::time_t moment);
/// "2027-01-08T17:00:00+01:00"
std::string moment_in_iso_8601(std::time_t moment);

}  // namespace caravan::rent
