#include "launch/statements.h"

#include <charconv>

#include "base/text.h"

namespace caravan::launch {

void Statements::set(std::string_view key, std::string_view value) {
  // Far above the longest setting, which has a figure for each layer. A longer one is garbled.
  constexpr std::size_t kLongest = 1U << 16U;
  if (value.size() <= kLongest) values_.insert_or_assign(std::string(key), printable(value));
}

std::string_view Statements::text(std::string_view key) const {
  const auto found = values_.find(key);
  return found == values_.end() || found->second == "None" ? std::string_view() : found->second;
}

std::optional<double> Statements::number(std::string_view key) const {
  // Above any count, and exact as an integer.
  constexpr double kLargest = 1e15;
  std::string_view value = text(key);
  if (value.starts_with('[') && !mentions(key, ",")) value.remove_prefix(1);
  double found = 0;
  const bool is_read = std::from_chars(value.data(), value.data() + value.size(), found).ec == std::errc();
  return is_read && found >= 0 && found <= kLargest ? std::optional(found) : std::nullopt;
}

std::int64_t Statements::count(std::string_view key, std::int64_t fallback) const {
  const auto value = number(key);
  return value ? static_cast<std::int64_t>(*value) : fallback;
}

}  // namespace caravan::launch
