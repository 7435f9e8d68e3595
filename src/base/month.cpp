#include "base/month.h"

#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace caravan {

Month Month::parse(std::string_view text, std::string_view what) {
  const auto parts = split(trim(text), '-');
  const auto number = [&](std::size_t i, std::size_t most_digits) {
    int value = 0;
    const char* const end = parts[i].data() + parts[i].size();
    return parts[i].size() <= most_digits && std::from_chars(parts[i].data(), end, value).ptr == end ? value : 0;
  };
  const bool has_parts = parts.size() == 2 || (parts.size() == 3 && number(2, 2) >= 1 && number(2, 2) <= 31);
  if (!has_parts || number(0, 4) < kFirstYear || number(1, 2) < 1 || number(1, 2) > 12)
    throw InputError("{} is {}, but must be a month from {}-01 on, such as 2025-09", what, quote(text), kFirstYear);
  return {number(0, 4), number(1, 2)};
}

std::string Month::text() const { return fmt::format("{}-{:02}", count_ / 12, count_ % 12 + 1); }

}  // namespace caravan
