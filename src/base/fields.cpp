#include "base/fields.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/least_rates.h"
#include "base/non_finite.h"
#include "base/spelling.h"

namespace caravan {

using nlohmann::json;

namespace {

/// Advice for text that would be of the wanted type without its quotes.
std::string_view quotes_hint(const json& value, bool (json::*is_wanted)() const) {
  if (!value.is_string()) return "";
  const json bare = json::parse(value.get_ref<const std::string&>().substr(0, 64), nullptr, /*allow_exceptions=*/false);
  return (bare.*is_wanted)() ? "; remove the quotes" : "";
}

/// The parser of JSON has no word for TOML's inf and nan.
std::string written(const json& value) {
  const bool is_finite = !value.is_number_float() || std::isfinite(value.get<double>());
  return is_finite ? value.dump() : fmt::format("{}", value.get<double>());
}

/// Each element of a list holds a copy, so a long key is cut.
std::string path_to(const std::string& table, std::string_view key) {
  constexpr std::size_t kLongest = 200;
  const std::string shown = key.size() > kLongest ? quote(key) : std::string(key);
  return table.empty() ? shown : fmt::format("{}.{}", table, shown);
}

}  // namespace

struct Field::Document {
  json value;
  std::string source;
  std::map<const json*, std::set<std::string, std::less<>>> asked;
  /// By their paths: the tables that lack a key which was asked for.
  std::map<std::string, const json*, std::less<>> lacking;
  /// The nulls that stand for NaN or Infinity.
  std::map<const json*, std::string_view> non_finite;

  std::string_view word_at(const json* place) const {
    const auto found = non_finite.find(place);
    return found == non_finite.end() ? "" : found->second;
  }

  void find_non_finite(json& part) {
    if (part.is_structured()) {
      for (json& item : part) find_non_finite(item);
    }
    const auto* const text = part.get_ptr<const std::string*>();
    if (text == nullptr || !text->starts_with('\0')) return;
    const auto* const word = std::ranges::find(kNonFinite, std::string_view(*text).substr(1));
    if (word == std::end(kNonFinite)) return;
    part = nullptr;
    non_finite[&part] = *word;
  }

  /// For the end of a message about the absent value at `path`. A misspelt key beside it is the likely cause.
  std::string misspelling_hint(std::string_view path) {
    auto found = lacking.end();
    // Its table may be absent too.
    while (found == lacking.end() && !path.empty()) {
      const std::size_t dot = path.rfind('.');
      path = path.substr(0, dot == std::string_view::npos ? 0 : dot);
      found = lacking.find(path);
    }
    if (found == lacking.end()) return "";
    const json& table = *found->second;
    const auto& known = asked[&table];
    for (const std::string& key : known) {
      if (table.contains(key)) continue;
      for (auto item = table.begin(); item != table.end(); ++item) {
        if (!is_misspelling(item.key(), key) || known.contains(item.key())) continue;
        return fmt::format(". The file has {}; did you mean {}?", quote(item.key()), quote(key));
      }
    }
    return "";
  }
};

Field::Field(std::shared_ptr<Document> document, const json* value, std::string path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {}

Field Field::root(json value, std::string source, std::string path) {
  auto document = std::make_shared<Document>();
  document->value = std::move(value);
  document->source = std::move(source);
  document->find_non_finite(document->value);
  return {document, &document->value, std::move(path)};
}

Field Field::operator[](std::string_view key) const {
  const json* child = nullptr;
  if (present()) {
    if (!is_table()) refuse("must be a table of named values");
    document_->asked[value_].emplace(key);
    if (const auto found = value_->find(key); found != value_->end()) child = &*found;
    if (child == nullptr) document_->lacking.try_emplace(path_, value_);
  }
  return {document_, child, path_to(path_, key)};
}

Field Field::any_of(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (Field field = (*this)[key]; field.present() || document_->non_finite.contains(field.value_)) return field;
  }
  return (*this)[*keys.begin()];
}

std::vector<Field> Field::items() const {
  std::vector<Field> fields;
  if (!present()) return fields;
  if (!is_list()) refuse("must be a list");
  constexpr std::size_t kLongest = 1U << 20U;
  if (value_->size() > kLongest) refuse(fmt::format("may have at most {} entries", kLongest));
  for (const json& item : *value_) fields.push_back({document_, &item, fmt::format("{}[{}]", path_, fields.size())});
  return fields;
}

std::vector<std::string> Field::keys() const {
  std::vector<std::string> keys;
  if (!present()) return keys;
  if (!is_table()) refuse("must be a table of named values");
  for (auto item = value_->begin(); item != value_->end(); ++item) keys.push_back(item.key());
  return keys;
}

bool Field::present() const { return value_ != nullptr && !value_->is_null(); }
bool Field::is_null() const { return value_ != nullptr && value_->is_null(); }
bool Field::is_text() const { return present() && value_->is_string(); }
bool Field::is_list() const { return present() && value_->is_array(); }
bool Field::is_table() const { return present() && value_->is_object(); }

const json& Field::required() const {
  if (present()) return *value_;
  if (document_->non_finite.contains(value_)) refuse("must have a finite value");
  throw InputError("{} is missing{}", where(), document_->misspelling_hint(path_));
}

std::int64_t Field::integer(Range range, std::optional<std::int64_t> fallback) const {
  // A default must not stand in for a count of Infinity.
  if (!present() && fallback && !document_->non_finite.contains(value_)) return *fallback;
  const double value = required().is_number() ? value_->get<double>() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(range.min) || value > static_cast<double>(range.max)) {
    refuse(fmt::format("must be a whole number from {} to {}{}", with_commas(range.min), with_commas(range.max),
                       quotes_hint(*value_, &json::is_number)));
  }
  return static_cast<std::int64_t>(value);
}

double Field::number(double min, double max, std::optional<double> fallback) const {
  // NaN is how pandas writes a missing value.
  if (!present() && fallback && !document_->word_at(value_).ends_with("Infinity")) return *fallback;
  const double value = required().is_number() ? value_->get<double>() : NAN;
  if (!(value >= min && value <= max)) {
    refuse(fmt::format("must be a number from {:g} to {:g}{}", min, max, quotes_hint(*value_, &json::is_number)));
  }
  return value;
}

bool Field::flag(std::optional<bool> fallback) const {
  if (!present() && fallback) return *fallback;
  if (!required().is_boolean()) refuse(fmt::format("must be true or false{}", quotes_hint(*value_, &json::is_boolean)));
  return value_->get<bool>();
}

std::string Field::text(std::optional<std::string_view> fallback) const {
  if (!present() && fallback) return std::string(*fallback);
  if (!required().is_string()) refuse("must be text");
  return value_->get<std::string>();
}

std::string Field::quantity_text() const { return is_text() ? text() : written(required()); }

Bytes Field::bytes(std::optional<Bytes> fallback) const {
  return !present() && fallback ? *fallback : parse_bytes(quantity_text(), where());
}

Seconds Field::seconds(std::optional<Seconds> fallback) const {
  if (!present() && fallback) return *fallback;
  if (!is_text() && quantity_text() != "0") refuse("must have a unit, as in \"5us\"");
  return parse_seconds(quantity_text(), where());
}

Bandwidth Field::bandwidth(std::optional<Bandwidth> fallback) const {
  if (!present() && fallback) return *fallback;
  const Bandwidth rate = parse_bandwidth(quantity_text(), where());
  if (rate < kLeastBandwidth) refuse("must be at least 10 kB/s; give a unit, as in \"400Gb/s\"");
  return rate;
}

FlopRate Field::flop_rate(std::optional<FlopRate> fallback) const {
  if (!present() && fallback) return *fallback;
  const FlopRate rate = parse_flop_rate(quantity_text(), where());
  if (rate < kLeastFlopRate) refuse("must be at least 1 MFLOP/s; give a unit, as in \"989TFLOP/s\"");
  return rate;
}

Field Field::over(const Field& base) const {
  json merged = base.present() ? *base.value_ : json::object();
  if (present()) merged.merge_patch(*value_);
  return root(std::move(merged), source(), path_);
}

void Field::refuse_unknown_keys() const {
  if (is_list()) {
    for (const Field& item : items()) item.refuse_unknown_keys();
  }
  if (!is_table()) return;
  refuse_keys_but({});
  for (const std::string& key : keys()) (*this)[key].refuse_unknown_keys();
}

void Field::refuse_keys_but(std::initializer_list<std::string_view> others) const {
  auto& known = document_->asked[value_];
  for (const std::string_view key : others) known.emplace(key);
  for (const std::string& key : keys()) {
    if (known.contains(key)) continue;
    const std::string hint = suggestion(key, {known.begin(), known.end()});
    throw InputError("{}: unknown key {}{}", source(), quote((*this)[key].path_), hint);
  }
}

void Field::refuse(std::string_view rule) const {
  const std::string_view word = document_->word_at(value_);
  const std::string value = !word.empty()       ? std::string(word)
                            : value_ == nullptr ? "left at its default"
                            : is_text()         ? quote(text())
                            : is_list()         ? fmt::format("a list of {}", value_->size())
                            : is_table()        ? "a table"
                                                : written(*value_);
  throw InputError("{} is {}, but {}{}", where(), value, rule, present() ? "" : document_->misspelling_hint(path_));
}

std::string Field::where() const { return path_.empty() ? source() : source() + ": " + printable(path_); }
const std::string& Field::source() const { return document_->source; }
std::string Field::to_json() const { return required().dump(2); }

}  // namespace caravan
