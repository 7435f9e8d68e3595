#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/json_writer.h"
#include "base/names.h"
#include "base/units.h"

// A result, and each kind of row in it, lists its columns once, in a function beside it:
//
//   void list_columns(Columns<Stage>& columns) {
//     columns.name("Stage", "The memory of one pipeline rank.");
//     columns.add("layers", "Layers", &Stage::layers);
//   }
//
// Its JSON, its CSV, its tables in text and on a page, and its Python type all follow from that.
namespace caravan {

struct Schema;

/// What a column holds.
struct Type {
  enum class Kind { Flag, Count, Number, Time, Size, Rate, FlopRate, Text, List, Map, Record, Any };
  Kind kind = Kind::Any;
  bool nullable = false;
  /// Of text that is one of a few words.
  std::vector<std::string> choices;
  /// Of a list or a map.
  std::shared_ptr<const Type> item;
  const Schema& (*record)() = nullptr;
};

/// Where a column appears. They combine with `|`.
enum Medium : unsigned { kInJson = 1, kInCsv = 2, kInTables = 4, kEverywhere = 7 };

struct Column {
  /// This row does not have the column at all, which is not the same as null.
  struct Absent {};
  using Cell = std::variant<Absent, std::nullptr_t, bool, std::int64_t, double, std::string, Json>;

  /// In JSON, CSV and Python. It ends in its unit.
  std::string key;
  /// For people. Text is aligned left and numbers right, unless this starts with '<' or '>'.
  std::string heading;
  Type type;
  unsigned media = 0;
  std::function<Cell(const void* row)> cell;
  /// How people see it, if not as its type has it.
  std::function<std::string(const void* row)> shown;
  std::function<std::string(double)> format;
  /// What people see of null.
  std::string blank;
  /// A table leaves it out if every row shows this.
  std::optional<std::string> unremarkable;

  std::string text(const void* row) const;
};

struct Schema {
  /// Of its class in Python.
  std::string name;
  std::string summary;
  std::vector<Column> columns;

  Column& at(std::string_view key);
  Json json(const void* row) const;
};

template <typename Row>
class Columns;

template <typename Row>
concept Record = requires(Columns<Row>& columns) {
  list_columns(columns);
};

template <Record Row>
const Schema& schema_of() {
  static const Schema kSchema = [] {
    Columns<Row> columns;
    list_columns(columns);
    return std::move(columns).schema();
  }();
  return kSchema;
}

namespace detail {

template <typename T>
concept Optional = requires(T value) {
  value.has_value();
};
template <typename T>
concept Nullable = Optional<T> ||(std::is_pointer_v<T> && !std::is_convertible_v<T, std::string_view>);
template <typename T>
concept Keyed = requires {
  typename T::mapped_type;
};

Json json_of(Column::Cell cell, Type::Kind kind);

template <typename T>
constexpr Type::Kind kind_of() {
  using Kind = Type::Kind;
  if constexpr (Nullable<T>) return kind_of<std::remove_cvref_t<decltype(*std::declval<T>())>>();
  if (Record<T>) return Kind::Record;
  if (std::same_as<T, bool>) return Kind::Flag;
  if (std::integral<T>) return Kind::Count;
  if (std::floating_point<T> || std::same_as<T, Flops>) return Kind::Number;
  if (std::same_as<T, Seconds>) return Kind::Time;
  if (std::same_as<T, Bytes>) return Kind::Size;
  if (std::same_as<T, Bandwidth>) return Kind::Rate;
  if (std::same_as<T, FlopRate>) return Kind::FlopRate;
  if (Named<T> || std::is_convertible_v<T, std::string_view>) return Kind::Text;
  if (Keyed<T>) return Kind::Map;
  return std::same_as<T, Json> ? Kind::Any : Kind::List;
}

template <typename T>
Type type_of() {
  constexpr Type::Kind kKind = kind_of<T>();
  Type type{kKind};
  if constexpr (Nullable<T>) {
    type = type_of<std::remove_cvref_t<decltype(*std::declval<T>())>>();
    type.nullable = true;
  } else if constexpr (kKind == Type::Kind::Record) {
    type.record = schema_of<T>;
  } else if constexpr (Named<T>) {
    const auto all = names(T{});
    type.choices.assign(all.begin(), all.end());
  } else if constexpr (kKind == Type::Kind::Map) {
    type.item = std::make_shared<Type>(type_of<typename T::mapped_type>());
  } else if constexpr (kKind == Type::Kind::List) {
    type.item = std::make_shared<Type>(type_of<typename T::value_type>());
  }
  return type;
}

template <typename T>
Column::Cell cell_of(const T& value) {
  constexpr Type::Kind kKind = kind_of<T>();
  if constexpr (Nullable<T>) {
    return value ? cell_of(*value) : Column::Cell(nullptr);
  } else if constexpr (kKind == Type::Kind::Record) {
    return schema_of<T>().json(&value);
  } else if constexpr (kKind == Type::Kind::Flag || kKind == Type::Kind::Any || std::same_as<T, double>) {
    return Column::Cell(std::in_place_type<T>, value);
  } else if constexpr (kKind == Type::Kind::Count) {
    return static_cast<std::int64_t>(value);
  } else if constexpr (Named<T>) {
    return std::string(name_of(value));
  } else if constexpr (kKind == Type::Kind::Text) {
    return std::string(value);
  } else if constexpr (kKind == Type::Kind::Map) {
    Json object = Json::object();
    for (const auto& [key, item] : value) object.set(key, json_of(cell_of(item), kind_of<typename T::mapped_type>()));
    return object;
  } else if constexpr (kKind == Type::Kind::List) {
    Json list = Json::list();
    for (const auto& item : value) list.push(json_of(cell_of(item), kind_of<typename T::value_type>()));
    return list;
  } else {
    return value.value();
  }
}

/// Completes a column that has just been added.
class ColumnOptions {
 public:
  explicit ColumnOptions(Column& column) : column_(column) {}

  /// It is in JSON if it has a key, and in tables if it has a heading. These add the CSV, or name all places.
  ColumnOptions& csv();
  ColumnOptions& only(unsigned media);
  /// Null leaves the key out, and so does a CSV with the column if no row has it.
  ColumnOptions& omit_null();
  ColumnOptions& choices(std::vector<std::string> words);

  ColumnOptions& heading(std::string text);
  ColumnOptions& format(std::function<std::string(double)> number);
  ColumnOptions& percent(int decimals = 1);
  ColumnOptions& blank(std::string text);
  ColumnOptions& unless_all(std::string text);

 protected:
  Column& column_;
};

}  // namespace detail

template <typename Row>
class Columns {
 public:
  class Options : public detail::ColumnOptions {
   public:
    using ColumnOptions::ColumnOptions;
    /// Its cell for people, from the whole row. It comes first among the options.
    Options& shown(std::function<std::string(const Row&)> text) {
      column_.shown = [text = std::move(text)](const void* row) { return text(*static_cast<const Row*>(row)); };
      return *this;
    }
    /// A row has it only if `applies` says so. It comes first among the options.
    Options& when(std::function<bool(const Row&)> applies) {
      column_.type.nullable = true;
      column_.cell = [applies = std::move(applies), cell = column_.cell](const void* row) {
        return applies(*static_cast<const Row*>(row)) ? cell(row) : Column::Cell();
      };
      return *this;
    }
  };

  void name(std::string name, std::string summary = "") {
    schema_.name = std::move(name);
    schema_.summary = std::move(summary);
  }

  /// `get` is a member or a function of the row. It gives a number, a quantity, text, a choice, a record, a list or a
  /// map of these, or `Json`; or an optional or a pointer for what may be null.
  template <typename Get>
  Options add(std::string key, std::string heading, Get get) {
    using Value = std::remove_cvref_t<std::invoke_result_t<Get, const Row&>>;
    const unsigned media = (key.empty() ? 0U : kInJson) | (heading.empty() ? 0U : kInTables);
    return add(Column{std::move(key), std::move(heading), detail::type_of<Value>(), media, [get](const void* row) {
                        return detail::cell_of<Value>(std::invoke(get, *static_cast<const Row*>(row)));
                      }});
  }
  Options add(Column column) { return Options(schema_.columns.emplace_back(std::move(column))); }
  /// One that came in with others.
  Options edit(std::string_view key) { return Options(schema_.at(key)); }
  /// For programs alone.
  template <typename Get>
  Options add(std::string key, Get get) {
    return add(std::move(key), "", std::move(get));
  }

  /// Takes in the columns of another record, in those of `media` that they appear in. They are absent where it is null.
  template <typename Get>
  void include(Get get, unsigned media = kEverywhere) {
    using Value = std::remove_cvref_t<std::invoke_result_t<Get, const Row&>>;
    const auto with_part = [get](const void* row, const auto& use) {
      const Value& part = std::invoke(get, *static_cast<const Row*>(row));
      if constexpr (detail::Nullable<Value>) {
        return part ? use(&*part) : decltype(use(nullptr))();
      } else {
        return use(&part);
      }
    };
    for (const Column& inner : detail::type_of<Value>().record().columns) {
      if ((inner.media & media) == 0) continue;
      Column& column = schema_.columns.emplace_back(inner);
      column.media &= media;
      column.type.nullable |= detail::Nullable<Value>;
      column.cell = [with_part, &inner](const void* row) { return with_part(row, inner.cell); };
      column.shown = [with_part, &inner](const void* row) {
        const std::string text = with_part(row, [&](const void* part) { return inner.text(part); });
        return text.empty() ? inner.blank : text;
      };
    }
  }

  Schema schema() && { return std::move(schema_); }

 private:
  Schema schema_;
};

/// Of a record, or of anything else that a column can hold.
template <typename T>
Json to_json(const T& value) {
  return detail::json_of(detail::cell_of(value), detail::kind_of<T>());
}

}  // namespace caravan
