#include "base/fields.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

namespace caravan {

using nlohmann::json;

namespace {

/// Advice for text that would be of the wanted type without its quotes.
std::string_view quotes_hint(const json& value, bool (json::*is_wanted)() const) {
  if (!value.is_string()) return "";
  const json bare = json::parse(value.get_ref<const std::string&>().substr(0, 64), nullptr, /*allow_exceptions=*/false);
  return (bare.*is_wanted)() ? "; remove the quotes" : "";
}

}  // namespace

struct Field::Document {
  json value;
  std::string source;
  std::map<const json*, std::set<std::string, std::less<>>> asked;
};

Field::Field(std::shared_ptr<Document> document, const json* value, std::string path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {}

Field Field::root(json value, std::string source, std::string path) {
  auto document = std::make_shared<Document>();
  document->value = std::move(value);
  document->source = std::move(source);
  return {document, &document->value, std::move(path)};
}

Field Field::operator[](std::string_view key) const {
  const json* child = nullptr;
  if (present()) {
    if (!is_table()) refuse("must be a table of named values");
    document_->asked[value_].emplace(key);
    if (const auto found = value_->find(key); found != value_->end()) child = &*found;
  }
  return {document_, child, path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

Field Field::any_of(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (Field field = (*this)[key]; field.present()) return field;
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
  throw InputError("{} is missing", where());
}

std::int64_t Field::integer(Range range, std::optional<std::int64_t> fallback) const {
  if (!present() && fallback) return *fallback;
  const double value = required().is_number() ? value_->get<double>() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(range.min) || value > static_cast<double>(range.max)) {
    refuse(fmt::format("must be a whole number from {} to {}{}", with_commas(range.min), with_commas(range.max),
                       quotes_hint(*value_, &json::is_number)));
  }
  return static_cast<std::int64_t>(value);
}

double Field::number(double min, double max, std::optional<double> fallback) const {
  if (!present() && fallback) return *fallback;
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

std::string Field::quantity_text() const { return is_text() ? text() : required().dump(); }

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
  if (rate < Bandwidth(1e4)) refuse("must be at least 10 kB/s; give a unit, as in \"400Gb/s\"");
  return rate;
}

FlopRate Field::flop_rate(std::optional<FlopRate> fallback) const {
  if (!present() && fallback) return *fallback;
  const FlopRate rate = parse_flop_rate(quantity_text(), where());
  if (rate < FlopRate(1e6)) refuse("must be at least 1 MFLOP/s; give a unit, as in \"989TFLOP/s\"");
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
  const std::string value = !present()   ? "left at its default"
                            : is_text()  ? quote(text())
                            : is_list()  ? fmt::format("a list of {}", value_->size())
                            : is_table() ? "a table"
                                         : value_->dump();
  throw InputError("{} is {}, but {}", where(), value, rule);
}

std::string Field::where() const { return path_.empty() ? source() : source() + ": " + printable(path_); }
const std::string& Field::source() const { return document_->source; }
std::string Field::to_json() const { return required().dump(2); }

}  // namespace caravan
