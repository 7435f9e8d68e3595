#include "launch/megatron/patterns.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "base/text.h"

namespace caravan::launch::megatron {
namespace {

/// Writes out letters, groups in brackets, and either followed by "*N".
std::optional<std::string> unrolled(std::string_view text, std::string_view letters, std::string_view separators) {
  constexpr std::size_t kLongest = 1U << 14U;
  std::string all;
  std::vector<std::size_t> groups;
  // Where the last letter or group starts.
  std::size_t last = std::string::npos;
  for (const char* at = text.data(); at != text.data() + text.size();) {
    const char c = *at++;
    if (c == '(' || c == '[') {
      groups.push_back(all.size());
      last = std::string::npos;
    } else if ((c == ')' || c == ']') && !groups.empty()) {
      last = groups.back();
      groups.pop_back();
    } else if (c == '*' && last != std::string::npos) {
      while (at != text.data() + text.size() && *at == ' ') ++at;
      std::size_t times = 0;
      const auto [end, error] = std::from_chars(at, text.data() + text.size(), times);
      const std::string part = all.substr(last);
      if (error != std::errc() || times > kLongest || last + times * part.size() > kLongest) return std::nullopt;
      all.resize(last);
      while (!part.empty() && times-- > 0) all += part;
      at = end;
    } else if (letters.find(c) != std::string_view::npos) {
      last = all.size();
      all += c;
    } else if (separators.find(c) == std::string_view::npos) {
      return std::nullopt;
    }
  }
  return groups.empty() && !all.empty() ? std::optional(all) : std::nullopt;
}

}  // namespace

std::optional<std::vector<int>> read_marks(std::string_view expression) {
  const std::optional<std::string> digits = unrolled(expression, "01", " ,+'\"");
  if (!digits || expression.find('[') == std::string_view::npos) return std::nullopt;
  std::vector<int> marks;
  for (const char digit : *digits) marks.push_back(digit - '0');
  return marks;
}

std::optional<std::vector<int>> read_chunks(std::string_view layout) {
  const std::optional<std::string> letters = unrolled(layout, "EtmL|", " ,'\"");
  if (!letters) return std::nullopt;
  std::vector<int> layers;
  for (const std::string_view chunk : split(*letters, '|'))
    layers.push_back(static_cast<int>(std::ranges::count(chunk, 't')));
  return layers;
}

}  // namespace caravan::launch::megatron
