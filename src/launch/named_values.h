#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fields.h"

namespace caravan::launch {

/// The arguments of a launch under dotted names, whether they came from JSON, YAML, Python or a command line. Each is
/// unread until a reader has asked for it and got an answer.
class NamedValues {
 public:
  struct Value {
    /// A list has commas between its items. Nothing if only running the launch would tell.
    std::optional<std::string> text;
    /// As it stands in the launch, with its name.
    std::string written;
  };

  /// `source` is the file, for errors.
  explicit NamedValues(std::string source) : source_(std::move(source)) {}

  /// It replaces an earlier one of that name.
  void set(const std::string& name, Value value);
  /// A table's entries become `name`.KEY, or KEY if `name` is empty.
  void set_json(const std::string& name, const Field& value);
  /// Copies those of `other` here under `renamed(name)`, but replaces none.
  void add_missing(const NamedValues& other, std::string (*renamed)(std::string_view name));

  /// Whether the launch gives it a value, known or not.
  bool has(std::string_view name) const;
  /// The same, or null or "auto".
  bool is_set(std::string_view name) const { return entries_.contains(name); }
  bool has_section(std::string_view name) const;
  bool is_auto(std::string_view name) const;
  bool is_unknown(std::string_view name) const;
  /// The first that `has` finds; the last if there is none.
  std::string_view first_of(std::initializer_list<std::string_view> names) const;

  // Nothing for one that is left out, null, "auto" or unknown. One of the wrong type is refused.
  std::optional<std::string> text(std::string_view name);
  std::optional<bool> flag(std::string_view name);
  std::optional<double> number(std::string_view name);
  std::optional<int> count(std::string_view name, int least = 1);
  std::vector<std::string> list(std::string_view name);

  /// It was not understood after all, whatever its value.
  void doubt(std::string_view name);
  /// The same for something that has no name.
  void doubt_text(std::string written) { doubts_.push_back(std::move(written)); }
  /// Takes it, and all under it, as read.
  void pass_over(std::string_view name);

  /// Without those that are off or empty, and those for which `is_harmless` holds.
  std::vector<std::string> unread(bool (*is_harmless)(std::string_view name)) const;

  const std::string& source() const { return source_; }

 private:
  enum class State { Unasked, Read, Doubted };
  struct Entry {
    Value value;
    std::size_t position = 0;
    State state = State::Unasked;
  };

  [[noreturn]] void refuse(std::string_view name, std::string_view rule) const;

  std::string source_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::vector<std::string> doubts_;
};

/// `name`.`key`, or `key` if `name` is empty.
std::string dotted(std::string_view name, std::string_view key);

}  // namespace caravan::launch
