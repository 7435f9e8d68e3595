#include <charconv>

#include "base/units.h"
#include "cli/command.h"

namespace caravan::cli {

std::optional<std::string> Arguments::text(const std::string& name) const {
  return has(name) ? std::optional((*this)[name]) : std::nullopt;
}

std::string Arguments::packed(const std::vector<std::string>& words) {
  std::string all;
  for (const std::string& word : words) all += word + '\0';  // no argument can hold a zero
  return all;
}

std::vector<std::string> Arguments::list(const std::string& name) const {
  const std::string all = text(name).value_or("");
  std::vector<std::string> words;
  for (std::size_t at = 0; at < all.size(); at += words.back().size() + 1) words.emplace_back(&all[at]);
  return words;
}

std::optional<std::int64_t> Arguments::large_count(const std::string& name, std::int64_t min, std::int64_t max) const {
  if (!has(name)) return std::nullopt;
  const std::int64_t value = parse_count((*this)[name], name);
  if (value < min || value > max) {
    throw InputError("{} is {}, but must be from {} to {}", name, value, with_commas(min), with_commas(max));
  }
  return value;
}

std::optional<int> Arguments::count(const std::string& name, int min, int max) const {
  const auto value = large_count(name, min, max);
  return value ? std::optional(static_cast<int>(*value)) : std::nullopt;
}

std::optional<double> Arguments::number(const std::string& name, double min, double max) const {
  if (!has(name)) return std::nullopt;
  const std::string_view typed = trim((*this)[name]);
  double value = 0;
  const auto [end, error] = std::from_chars(typed.begin(), typed.end(), value);
  if (error != std::errc() || end != typed.end() || !(value >= min && value <= max)) {
    throw InputError("{} is {}, but must be a number from {:g} to {:g}", name, quote(typed), min, max);
  }
  return value;
}

std::optional<bool> Arguments::toggle(const std::string& name) const {
  const std::string negative = "--no-" + name.substr(2);
  if (has(name) && has(negative)) throw InputError("{} and {} contradict each other", name, negative);
  return has(name) || has(negative) ? std::optional(has(name)) : std::nullopt;
}

}  // namespace caravan::cli
