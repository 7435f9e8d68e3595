#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace caravan::launch {

/// What a run says about itself, in the framework's own words and as Python prints them.
class Statements {
 public:
  void set(std::string_view key, std::string_view value);
  /// The same, unless it is stated already.
  void fill(std::string_view key, std::string_view value) {
    if (!has(key)) set(key, value);
  }
  bool has(std::string_view key) const { return values_.contains(key); }
  /// Empty if it is not stated, or is Python's None.
  std::string_view text(std::string_view key) const;
  bool mentions(std::string_view key, std::string_view word) const { return text(key).find(word) != std::string::npos; }
  /// From 0 to 1e15. A list of one number counts as that number.
  std::optional<double> number(std::string_view key) const;
  std::int64_t count(std::string_view key, std::int64_t fallback = 0) const;
  bool on(std::string_view key) const { return text(key) == "True"; }
  bool off(std::string_view key) const { return text(key) == "False"; }
  bool operator==(const Statements&) const = default;

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace caravan::launch
