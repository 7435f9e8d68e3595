#include "importers/logs/scan.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <string>

#include "base/text.h"

namespace caravan::importers::logs {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::size_t digits_at(std::string_view text, std::size_t at) {
  return std::min(text.find_first_not_of(kDigits, at), text.size()) - at;
}

}  // namespace

std::string_view after(std::string_view line, std::string_view label) {
  const std::size_t at = line.find(label);
  return at == std::string_view::npos ? std::string_view() : line.substr(at + label.size());
}

std::optional<double> take_number(std::string_view& text) {
  constexpr std::size_t kLongest = 48;
  // Above any count in a log, and exact as an integer.
  constexpr double kLargest = 1e15;
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  const std::string_view front = text.substr(0, kLongest);
  std::size_t at = digits_at(front, 0);
  if (at == 0) return std::nullopt;
  std::string plain(front.substr(0, at));
  const bool may_group = at <= 3 && front[0] != '0';
  for (; may_group && at < front.size() && front[at] == ',' && digits_at(front, at + 1) == 3; at += 4) {
    plain += front.substr(at + 1, 3);
  }
  const std::size_t whole = plain.size();
  const std::size_t commas = at - whole;
  plain += front.substr(at);
  if (commas == 0 && plain[whole] == ',' && digits_at(plain, whole + 1) > 0) plain[whole] = '.';
  double value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (error != std::errc() || value > kLargest) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - plain.data()) + commas);
  // One over it must be finite too.
  return value < 1 / kLargest ? 0 : value;
}

std::optional<double> number_after(std::string_view line, std::string_view label, std::string_view ends) {
  std::string_view rest = after(line, label);
  const auto value = take_number(rest);
  return !rest.empty() && contains(ends, rest.substr(0, 1)) ? value : std::nullopt;
}

bool is_not_finite(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\"+-"), text.size()));
  const std::string word =
      to_lower({text.begin(), std::ranges::find_if(text, [](unsigned char c) { return std::isalpha(c) == 0; })});
  return word == "nan" || word == "inf" || word == "infinity" || word == "null";
}

std::string_view not_finite_figure(std::string_view fields) {
  constexpr std::pair<std::string_view, std::string_view> kLabels[] = {{"loss:", "loss"},
                                                                       {"loss\":", "loss"},
                                                                       {"loss value:", "loss"},
                                                                       {"grad norm:", "gradient norm"},
                                                                       {"grad_norm:", "gradient norm"},
                                                                       {"grad_norm\":", "gradient norm"}};
  for (const auto& [label, name] : kLabels) {
    for (std::string_view rest = fields; !(rest = after(rest, label)).empty();) {
      if (is_not_finite(rest)) return name;
    }
  }
  return {};
}

}  // namespace caravan::importers::logs
