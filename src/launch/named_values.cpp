#include "launch/named_values.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/error.h"
#include "base/spelling.h"
#include "base/text.h"

namespace caravan::launch {
namespace {

bool is_null(const std::optional<std::string>& text) {
  return text && is_among(to_lower(*text), {"", "null", "none", "~"});
}

std::optional<bool> as_flag(std::string_view text) {
  const std::string word = to_lower(text);
  if (is_among(word, {"true", "yes", "on", "t", "y", "1"})) return true;
  if (is_among(word, {"false", "no", "off", "f", "n", "0"})) return false;
  return std::nullopt;
}

std::string text_of(const Field& value) {
  if (!value.is_list()) return !value.present() ? "null" : value.is_text() ? value.text() : value.to_json();
  std::vector<std::string> items;
  for (const Field& item : value.items()) items.push_back(text_of(item));
  return join(items, ",");
}

}  // namespace

std::string dotted(std::string_view name, std::string_view key) {
  return name.empty() ? std::string(key) : fmt::format("{}.{}", name, key);
}

void NamedValues::set(const std::string& name, Value value) {
  constexpr std::size_t kLongestName = 1024;
  if (name.size() > kLongestName) throw InputError("{}: the name {} is too long", quote(source_), quote(name));
  entries_.insert_or_assign(name, Entry{std::move(value), entries_.size()});
}

void NamedValues::set_json(const std::string& name, const Field& value) {
  if (!value.is_table()) return set(name, {text_of(value), fmt::format("{}: {}", name, text_of(value))});
  for (const std::string& key : value.keys()) set_json(dotted(name, key), value[key]);
}

void NamedValues::add_missing(const NamedValues& other, std::string (*renamed)(std::string_view name)) {
  for (const auto& [name, entry] : other.entries_) {
    if (const std::string own = renamed(name); !is_set(own)) set(own, entry.value);
  }
  doubts_.insert(doubts_.end(), other.doubts_.begin(), other.doubts_.end());
}

bool NamedValues::has(std::string_view name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() && !is_null(found->second.value.text) && found->second.value.text != "auto";
}

bool NamedValues::has_section(std::string_view name) const {
  const std::string start = dotted(name, "");
  const auto found = entries_.lower_bound(start);
  return found != entries_.end() && found->first.starts_with(start);
}

bool NamedValues::is_auto(std::string_view name) const {
  return is_set(name) && entries_.find(name)->second.value.text == "auto";
}

bool NamedValues::is_unknown(std::string_view name) const {
  return has(name) && !entries_.find(name)->second.value.text;
}

std::string_view NamedValues::first_of(std::initializer_list<std::string_view> names) const {
  return *std::find_if(names.begin(), names.end() - 1, [&](std::string_view name) { return has(name); });
}

std::optional<std::string> NamedValues::text(std::string_view name) {
  if (!has(name) || is_unknown(name)) return std::nullopt;
  Entry& entry = entries_.find(name)->second;
  if (entry.state == State::Unasked) entry.state = State::Read;
  return entry.value.text;
}

std::optional<bool> NamedValues::flag(std::string_view name) {
  const auto word = text(name);
  if (word && !as_flag(*word)) refuse(name, "true or false");
  return word ? as_flag(*word) : std::nullopt;
}

std::optional<double> NamedValues::number(std::string_view name) {
  auto word = text(name);
  if (!word) return std::nullopt;
  std::erase(*word, '_');
  char* end = nullptr;
  const double value = std::strtod(word->c_str(), &end);
  if (end == word->c_str() || *end != '\0' || !std::isfinite(value)) refuse(name, "a number");
  return value;
}

std::optional<int> NamedValues::count(std::string_view name, int least) {
  const auto value = number(name);
  if (!value) return std::nullopt;
  constexpr int kMost = std::numeric_limits<int>::max();
  if (*value < least || *value > kMost || *value != std::floor(*value))
    refuse(name, fmt::format("a whole number from {} to {}", least, with_commas(kMost)));
  return static_cast<int>(*value);
}

std::vector<std::string> NamedValues::list(std::string_view name) {
  std::string all = text(name).value_or("");
  std::ranges::replace(all, ' ', ',');
  std::vector<std::string> items;
  for (const std::string_view item : split(all, ',')) {
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

void NamedValues::doubt(std::string_view name) {
  if (const auto found = entries_.find(name); found != entries_.end()) found->second.state = State::Doubted;
}

void NamedValues::pass_over(std::string_view name) {
  const std::string start = dotted(name, "");
  for (auto& [own, entry] : entries_) {
    if (own == name || own.starts_with(start)) entry.state = State::Read;
  }
}

std::vector<std::string> NamedValues::unread(bool (*is_harmless)(std::string_view name)) const {
  std::multimap<std::size_t, std::string> ordered;
  for (const auto& [name, entry] : entries_) {
    const auto& [text, written] = entry.value;
    const bool is_idle = !has(name) || (text && as_flag(*text) == false) || is_harmless(name);
    if (entry.state == State::Doubted || (entry.state == State::Unasked && !is_idle))
      ordered.emplace(entry.position, written);
  }
  std::vector<std::string> all;
  for (const auto& [position, written] : ordered) all.push_back(printable(written));
  for (const std::string& written : doubts_) all.push_back(printable(written));
  return all;
}

void NamedValues::refuse(std::string_view name, std::string_view rule) const {
  throw InputError("{} has {}, but that must be {}", quote(source_), quote(entries_.find(name)->second.value.written),
                   rule);
}

}  // namespace caravan::launch
