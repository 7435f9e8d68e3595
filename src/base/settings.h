#pragma once

#include <concepts>
#include <deque>
#include <limits>

#include "base/names.h"
#include "base/setting.h"
#include "base/units.h"

// A struct lists its settings once, in a function beside it:
//
//   void list_settings(Settings& settings, Job& job) {
//     settings.add("--seq", job.seq, "N", "Tokens in a sequence").range(1, kMaxSequence);
//   }
//
// The field gives the type and the default.
namespace caravan {

/// A value with a syntax of its own. `what` names the flag or the field, for the error.
template <typename T>
concept OwnSyntax = requires(const T& value, std::string_view text, std::string_view what) {
  { T::kTypeName } -> std::convertible_to<std::string_view>;
  { T::parse(text, what) } -> std::same_as<T>;
  { value.text() } -> std::convertible_to<std::string>;
};

namespace detail {

inline Setting::Value one_item(Setting::Item item) { return std::vector{std::move(item)}; }

/// Sets what follows from a field's type, and carries values between such a field and `Setting::Value`.
template <typename T>
struct Codec {
  static void describe(Setting& setting) {
    using Kind = Setting::Kind;
    const auto is = [&](Kind kind, double max = 0) { setting.kind = kind, setting.max = max; };
    if constexpr (std::same_as<T, bool>) {
      is(Kind::Switch);
    } else if constexpr (std::integral<T>) {
      is(Kind::Count, std::min<double>(static_cast<double>(std::numeric_limits<T>::max()), 0x1p62));
    } else if constexpr (std::same_as<T, double>) {
      is(Kind::Number, 1e30);
    } else if constexpr (std::same_as<T, Seconds>) {
      is(Kind::Time, 100 * 365 * 86400.0);
    } else if constexpr (std::same_as<T, Bytes> || std::same_as<T, Bandwidth>) {
      is(std::same_as<T, Bytes> ? Kind::Size : Kind::Rate, 1e18);
    } else if constexpr (Named<T>) {
      is(Kind::Choice);
      const auto all = names(T{});
      setting.choices.assign(all.begin(), all.end());
    } else if constexpr (OwnSyntax<T>) {
      setting.type_name = T::kTypeName;
    }
  }

  static Setting::Value get(const T& field) {
    if constexpr (std::same_as<T, bool> || std::same_as<T, double> || std::same_as<T, std::string>) {
      return one_item(field);
    } else if constexpr (std::integral<T>) {
      return one_item(static_cast<std::int64_t>(field));
    } else if constexpr (Named<T>) {
      return one_item(std::string(name_of(field)));
    } else if constexpr (OwnSyntax<T>) {
      return one_item(std::string(field.text()));
    } else {
      return one_item(field.value());
    }
  }

  static T make(const Setting::Value& value, std::string_view what) {
    const Setting::Item& item = value.value().at(0);
    if constexpr (std::same_as<T, bool> || std::same_as<T, double> || std::same_as<T, std::string>) {
      return std::get<T>(item);
    } else if constexpr (std::integral<T>) {
      return static_cast<T>(std::get<std::int64_t>(item));
    } else if constexpr (Named<T>) {
      return parse_name<T>(std::get<std::string>(item), what);
    } else if constexpr (OwnSyntax<T>) {
      return T::parse(std::get<std::string>(item), what);
    } else {
      return T(std::get<double>(item));
    }
  }
};

template <typename T>
struct Codec<std::optional<T>> {
  static void describe(Setting& setting) {
    Codec<T>::describe(setting);
    setting.may_be_unstored = true;
  }
  static Setting::Value get(const std::optional<T>& field) { return field ? Codec<T>::get(*field) : std::nullopt; }
  static std::optional<T> make(const Setting::Value& value, std::string_view what) {
    return value ? std::optional(Codec<T>::make(value, what)) : std::nullopt;
  }
};

template <typename T>
struct Codec<std::vector<T>> {
  static void describe(Setting& setting) {
    Codec<T>::describe(setting);
    setting.is_list = setting.may_be_unstored = true;
  }
  static Setting::Value get(const std::vector<T>& field) {
    std::vector<Setting::Item> items;
    items.reserve(field.size());
    for (const T& each : field) items.push_back(Codec<T>::get(each)->front());
    return items;
  }
  static std::vector<T> make(const Setting::Value& value, std::string_view what) {
    std::vector<T> field;
    for (const Setting::Item& item : value.value()) field.push_back(Codec<T>::make(std::vector{item}, what));
    return field;
  }
};

}  // namespace detail

/// The settings of one value, which must outlive them.
class Settings {
 public:
  /// Completes a setting that has just been added or found.
  class Row {
   public:
    explicit Row(Setting& setting) : setting_(setting) {}

    Row& range(double min, double max);
    template <typename Tag>
    Row& range(Quantity<Tag> min, Quantity<Tag> max) {
      return range(min.value(), max.value());
    }
    /// The low end of its range is not allowed itself.
    Row& positive();
    /// The suffixes k and M stand for 1,024 and 1,024 x 1,024.
    Row& in_binary();
    /// Narrows a choice, or names what the shell offers for text.
    Row& choices(std::vector<std::string> names);
    Row& help(std::string text);
    /// For the help, where the default is worked out later. If empty, none is shown.
    Row& by_default(std::string note);
    Row& required(bool is_required = true);

    Row& holding_flags();
    Row& input();
    /// An input that may also be the name of a preset of that kind.
    Row& preset(std::string_view kind);
    Row& output(OutputKind kind);

    Row& needs(std::string flag);
    Row& excludes(std::string flag);
    Row& alternative_to(std::string flag);
    Row& settled_by(std::string flag);
    /// Files of an earlier release lack it.
    Row& newly_stored();

    /// Puts another field in the place of its own.
    template <typename T>
    Row& bind(T& field) {
      using Codec = detail::Codec<T>;
      setting_.kind = Setting::Kind::Text;
      Codec::describe(setting_);
      setting_.binding = {&field, [](const void* place) { return Codec::get(*static_cast<const T*>(place)); },
                          [](void* place, const Setting::Value& value, std::string_view what) {
                            *static_cast<T*>(place) = Codec::make(value, what);
                          }};
      return *this;
    }

   private:
    Setting& setting_;
  };

  Settings() = default;
  template <typename T>
  requires(!std::same_as<T, Settings>) explicit Settings(T& value) { include(value); }

  /// Those that are added from here on stand under this title.
  void group(std::string title) { group_ = std::move(title); }

  template <typename T>
  Row add(std::string_view name, T& field, std::string_view placeholder, std::string_view help) {
    return append(name, placeholder, help).bind(field);
  }
  /// Adds the settings of a part.
  template <typename T>
  void include(T& part) {
    list_settings(*this, part);
  }
  template <typename T>
  void include(Partial<T>& part) {
    const std::size_t first = all_.size();
    include(part.value_);
    for (std::size_t i = first; i < all_.size(); ++i) {
      Setting::Binding& binding = all_[i].binding;
      if (binding.origin == nullptr) binding.origin = &part.origins_.at(part.offset_of(binding.field));
    }
  }
  /// For a command that differs in one of the settings that it includes.
  Row edit(std::string_view flag) { return Row(at(flag)); }
  /// Every other setting so far is settled by `flag`.
  void settle_by(const std::string& flag);
  void remove(std::string_view flag);

  /// By any of its spellings; null if there is none.
  const Setting* find(std::string_view flag) const;
  Setting& at(std::string_view flag);
  const Setting& operator[](std::size_t index) const { return all_.at(index); }
  std::size_t size() const { return all_.size(); }
  auto begin() { return all_.begin(); }
  auto end() { return all_.end(); }
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }

  /// Refuses those that were given without what they need, or beside what they exclude.
  void check() const;
  /// Takes flags that were typed inside one argument, as in --versus "--tp 8". An error calls them `noun` flags.
  void parse_flags(std::string_view text, std::string_view noun);
  /// The flags and values of those that were given.
  std::vector<std::string> given_words() const;

  /// Reads each by its key, as `add_settings` writes them. The caller refuses keys that nothing asked for.
  void read(const Field& table, Origin from = Origin::Typed);

 private:
  Row append(std::string_view name, std::string_view placeholder, std::string_view help);

  std::deque<Setting> all_;
  std::string group_;
};

/// Calls `visit` with each setting in which `value` differs from `baseline`.
template <typename T, typename Visit>
void for_each_difference(T value, T baseline, Visit visit) {
  const Settings ours(value);
  const Settings theirs(baseline);
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (ours[i].value() != theirs[i].value()) visit(ours[i]);
  }
}

/// `value` with every setting given.
template <typename T>
Partial<T> all_given(T value) {
  Partial<T> whole;
  const Settings from(value);
  std::size_t index = 0;
  for (Setting& setting : Settings(whole)) setting.set(from[index++].value(), Origin::Typed);
  return whole;
}

}  // namespace caravan
