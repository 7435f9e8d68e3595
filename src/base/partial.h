#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

namespace caravan {

/// Where a setting's value came from, from the weakest to the strongest.
enum class Origin : std::uint8_t { Default, EarlierRun, JobFile, Typed };

/// A struct of which only some fields were given. The others hold their defaults.
template <typename T>
class Partial {
 public:
  const T& operator*() const { return value_; }
  const T* operator->() const { return &value_; }

  template <typename Value, typename Owner>
  bool has(Value Owner::*member) const {
    return origin_of(value_.*member) != Origin::Default;
  }
  /// Nothing for a field that was left out.
  template <typename Value, typename Owner>
  std::optional<Value> operator[](Value Owner::*member) const {
    return has(member) ? std::optional<Value>(value_.*member) : std::nullopt;
  }
  /// `field` lies in this value, at any depth: `origin_of(settings->recipe.seed)`. A struct has its fields' strongest.
  template <typename Value>
  Origin origin_of(const Value& field) const {
    const auto first = origins_.begin() + offset_of(&field);
    return *std::max_element(first, first + sizeof(Value));
  }
  bool empty() const {
    return std::ranges::all_of(origins_, [](Origin origin) { return origin == Origin::Default; });
  }

  template <typename Value, typename Owner>
  Partial& set(Value Owner::*member, std::type_identity_t<Value> value, Origin origin = Origin::Typed) {
    value_.*member = std::move(value);
    std::fill_n(origins_.begin() + offset_of(&(value_.*member)), sizeof(Value), origin);
    return *this;
  }
  /// Gives a value to a field that has none.
  template <typename Value, typename Owner>
  Partial& fill(Value Owner::*member, std::type_identity_t<Value> value) {
    return has(member) ? *this : set(member, std::move(value));
  }
  template <typename Value, typename Owner>
  Partial& clear(Value Owner::*member) {
    return set(member, T().*member, Origin::Default);
  }

 private:
  friend class Settings;

  std::ptrdiff_t offset_of(const void* field) const {
    return static_cast<const char*>(field) - reinterpret_cast<const char*>(&value_);
  }

  T value_{};
  /// By the offset of each field, so that T need not list its fields here.
  std::array<Origin, sizeof(T)> origins_{};
};

}  // namespace caravan
