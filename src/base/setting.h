#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/partial.h"

namespace caravan {

class Field;

/// A kind of file that Caravan writes, and so may replace.
struct OutputKind {
  /// "plan", "cluster file"
  std::string_view what;
  /// The usual ones, with commas.
  std::string_view extensions;
  /// What each such file has near its start.
  std::string_view mark;
};

/// With the error that every count out of its range gives.
std::int64_t parse_count(std::string_view text, std::string_view what, std::int64_t min, std::int64_t max);

/// Words as a shell needs them quoted, with spaces between.
std::string shell_words(const std::vector<std::string>& words);

/// One thing that a user can set, bound to the field that holds it. Flags, help, completion, job files, stored files
/// and Python's keywords all follow from it.
struct Setting {
  enum class Kind { Switch, Count, Number, Time, Size, Rate, Text, Choice };
  /// A quantity is in its base unit, and a choice is its name.
  using Item = std::variant<bool, std::int64_t, double, std::string>;
  /// One item, or those of a list; nothing for an empty `std::optional`.
  using Value = std::optional<std::vector<Item>>;

  /// "--seq" or "-o,--output"; "MODEL" for a positional argument; "--[no-]overlap" for a switch with both forms, and
  /// "--no-mtp" for one that turns its field off.
  std::string name;
  /// What the help calls its value; empty for a switch. A list is typed as words if this ends in "...", and otherwise
  /// with commas.
  std::string placeholder;
  /// A "{}" stands for the choices.
  std::string help;
  bool required = false;
  /// All that a choice may be. For text, only what the shell offers.
  std::vector<std::string> choices;
  /// The title that it stands under in the help.
  std::string group;
  /// What the help says in parentheses, if that is not the field's first value.
  std::optional<std::string> default_note;

  Kind kind = Kind::Text;
  bool is_list = false;
  /// Its value is itself flags, as in --versus "--tp 8".
  bool holds_flags = false;
  /// Of a type with its own syntax, such as "Deadline".
  std::string_view type_name;
  double min = 0;
  double max = 0;
  bool excludes_min = false;
  /// For a count of tokens in a sequence: 128k is 131,072.
  bool counts_in_binary = false;

  /// The kind of preset that it may name instead of a path: "models", "clusters" or "frameworks".
  std::string_view presets;
  /// It names files or folders that are read, which no output may replace.
  bool is_input = false;
  std::optional<OutputKind> output;
  /// Flags without which it means nothing, and flags that it may not stand beside.
  std::vector<std::string> needs;
  std::vector<std::string> excludes;
  /// Flags that say the same in another way. A value for one displaces a weaker one for the other.
  std::vector<std::string> alternatives;
  /// A flag that makes it pointless. Beside that one it is refused if it was typed, and otherwise passed over.
  std::string settled_by;
  /// Stored files from before it existed lack it, and so mean its default.
  bool may_be_unstored = false;

  /// How its field is reached.
  struct Binding {
    void* field = nullptr;
    Value (*get)(const void* field) = nullptr;
    void (*put)(void* field, const Value& value, std::string_view what) = nullptr;
    /// In the `Partial` that holds the field, if one does.
    Origin* origin = nullptr;
  };
  Binding binding;
  Origin own_origin = Origin::Default;

  bool is_positional() const { return !name.starts_with('-'); }
  bool is_switch() const { return placeholder.empty(); }
  bool takes_words() const { return placeholder.ends_with("..."); }
  bool is_negatable() const;
  /// The long name, or the positive one.
  std::string flag() const;
  /// {"-o", "--output"} or {"--overlap", "--no-overlap"}
  std::vector<std::string> spellings() const;
  /// In stored files: "micro_batch", "token_size_bytes".
  std::string key() const;
  /// The path of the user's own file, if `word` names a preset and the working folder has its own version of it.
  std::string meant_by(const std::string& word) const;
  /// With its choices and its default.
  std::string full_help() const;

  Origin origin() const { return binding.origin != nullptr ? *binding.origin : own_origin; }
  bool is_given() const { return origin() != Origin::Default; }
  Value value() const { return binding.get(binding.field); }
  void set(const Value& value, Origin from);

  /// Checks and takes what followed `spelling`: nothing for a switch, and otherwise a word, or a list's words.
  void parse(std::string_view spelling, const std::vector<std::string>& typed, Origin from);
  /// Checks and takes its value in a stored file.
  void read(const Field& stored, Origin from);

  /// Its value as it could be typed, without the flag.
  std::vector<std::string> typed_value() const;
  /// The flag and the value. Empty where only leaving it out gives that value.
  std::vector<std::string> words() const;
};

}  // namespace caravan
