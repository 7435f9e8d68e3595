#include "base/json_writer.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace caravan {

using Value = nlohmann::ordered_json;

Json::Json() : value_(std::make_unique<Value>()) {}
Json::Json(bool value) : value_(std::make_unique<Value>(value)) {}
Json::Json(std::int64_t value) : value_(std::make_unique<Value>(value)) {}
Json::Json(double value) : value_(std::make_unique<Value>(value)) {}
Json::Json(std::string_view value) : value_(std::make_unique<Value>(value)) {}
Json::Json(Bytes value)
    : Json(std::abs(value.value()) < 0x1p62 ? Json(std::int64_t{std::llround(value.value())}) : Json(value.value())) {}
Json::Json(const Json& other) : value_(std::make_unique<Value>(*other.value_)) {}
Json::Json(Json&& other) noexcept = default;
Json::~Json() = default;

Json& Json::operator=(Json other) noexcept {
  value_.swap(other.value_);
  return *this;
}

Json Json::list() {
  Json json;
  *json.value_ = Value::array();
  return json;
}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json json;
  *json.value_ = Value::object();
  for (const auto& [key, value] : members) json.set(key, value);
  return json;
}

Json& Json::push(Json value) {
  value_->push_back(std::move(*value.value_));
  return *this;
}

Json& Json::set(std::string_view key, Json value) {
  (*value_)[std::string(key)] = std::move(*value.value_);
  return *this;
}

// File names need not be UTF-8.
std::string Json::on_one_line() const { return value_->dump(-1, ' ', false, Value::error_handler_t::replace); }
std::string Json::indented() const { return value_->dump(2, ' ', false, Value::error_handler_t::replace); }

}  // namespace caravan
