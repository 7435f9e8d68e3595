#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/names.h"
#include "base/units.h"

namespace caravan {

inline constexpr int kMaxNesting = 64;

struct Range {
  std::int64_t min;
  std::int64_t max;
};

/// One value of a JSON or TOML file, or the absence of one. It knows where it stands, so every error names the file,
/// the field and the value. JSON's null counts as absent.
class Field {
 public:
  /// Python's NaN and Infinity are accepted, and read as null.
  static Field parse_json(std::string_view text, std::string source);
  static Field parse_toml(std::string_view text, std::string source);

  Field operator[](std::string_view key) const;
  /// The first of several spellings that is present.
  Field any_of(std::initializer_list<std::string_view> keys) const;
  /// The elements of a list; none if absent.
  std::vector<Field> items() const;
  /// The keys of a table; none if absent.
  std::vector<std::string> keys() const;

  bool present() const;
  /// Whether the file says null, which some keys tell apart from being left out.
  bool is_null() const;
  bool is_text() const;
  bool is_list() const;
  bool is_table() const;

  // Without a fallback, an absent value is an error.
  std::int64_t integer(Range range, std::optional<std::int64_t> fallback = {}) const;
  double number(double min, double max, std::optional<double> fallback = {}) const;
  bool flag(std::optional<bool> fallback = {}) const;
  std::string text(std::optional<std::string_view> fallback = {}) const;
  Bytes bytes(std::optional<Bytes> fallback = {}) const;
  Seconds seconds(std::optional<Seconds> fallback = {}) const;
  /// Rates must be above zero.
  Bandwidth bandwidth(std::optional<Bandwidth> fallback = {}) const;
  FlopRate flop_rate(std::optional<FlopRate> fallback = {}) const;

  template <Named Enum>
  Enum choice(std::optional<Enum> fallback = {}) const {
    return !present() && fallback ? *fallback : parse_name<Enum>(text(), where());
  }

  /// This table laid over `base`: tables merge key by key, and other values replace.
  Field over(const Field& base) const;

  /// For Caravan's own formats: throws on a key at or below this table that no reader asked for.
  void refuse_unknown_keys() const;
  /// The same for this table alone, with `others` known too.
  void refuse_keys_but(std::initializer_list<std::string_view> others) const;

  /// Throws "FILE: FIELD is VALUE, but `rule`".
  [[noreturn]] void refuse(std::string_view rule) const;
  std::string where() const;
  const std::string& source() const;
  std::string to_json() const;

 private:
  struct Document;
  Field(std::shared_ptr<Document> document, const nlohmann::json* value, std::string path);
  static Field root(nlohmann::json value, std::string source, std::string path = {});
  const nlohmann::json& required() const;
  std::string quantity_text() const;

  std::shared_ptr<Document> document_;
  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace caravan
