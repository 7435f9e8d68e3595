#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace caravan {

/// A JSON value to print; objects keep their keys in the order given. It hides nlohmann/json, which would add
/// seconds to the compilation of every file that reports something.
class Json {
 public:
  // NOLINTBEGIN(google-explicit-constructor): values convert freely, so that objects read like literals.
  Json();
  Json(bool value);
  Json(std::int64_t value);
  Json(int value) : Json(std::int64_t{value}) {}
  Json(double value);
  Json(std::string_view value);
  Json(const char* value) : Json(std::string_view(value)) {}
  Json(const std::string& value) : Json(std::string_view(value)) {}
  /// Rounded to whole bytes.
  Json(Bytes value);
  template <typename Tag>
  Json(Quantity<Tag> value) : Json(value.value()) {}
  template <typename T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <typename T>
  Json(const std::vector<T>& values) : Json(list()) {
    for (const T& value : values) push(value);
  }
  // NOLINTEND(google-explicit-constructor)

  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(Json other) noexcept;
  ~Json();

  static Json list();
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});

  Json& push(Json value);
  Json& set(std::string_view key, Json value);

  std::string on_one_line() const;
  std::string indented() const;

 private:
  std::unique_ptr<nlohmann::ordered_json> value_;
};

}  // namespace caravan
