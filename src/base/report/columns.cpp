#include "base/report/columns.h"

#include <algorithm>
#include <stdexcept>

#include "base/overloaded.h"
#include "base/report/table.h"

namespace caravan {
namespace {

using Kind = Type::Kind;

std::string number_text(double value, Kind kind) {
  switch (kind) {
    case Kind::Time: return to_string(Seconds(value));
    case Kind::Size: return to_string(Bytes(value));
    case Kind::Rate: return to_string(Bandwidth(value));
    case Kind::FlopRate: return to_string(FlopRate(value));
    default: return fmt::format("{:.3g}", value);
  }
}

}  // namespace

std::string Column::text(const void* row) const {
  if (shown) return shown(row);
  return std::visit(
      Overloaded{[&](Absent /*none*/) { return blank; }, [&](std::nullptr_t /*none*/) { return blank; },
                 [](bool on) { return std::string(on ? "yes" : "no"); },
                 [&](std::int64_t count) { return format ? format(static_cast<double>(count)) : with_commas(count); },
                 [&](double number) { return format ? format(number) : number_text(number, type.kind); },
                 [](const std::string& words) { return words; }, [](const Json& json) { return json.on_one_line(); }},
      cell(row));
}

Column& Schema::at(std::string_view key) {
  const auto found = std::ranges::find(columns, key, &Column::key);
  if (found == columns.end()) throw std::logic_error(fmt::format("{} has no column {}", name, key));
  return *found;
}

Json Schema::json(const void* row) const {
  Json object = Json::object();
  for (const Column& column : columns) {
    if ((column.media & kInJson) == 0) continue;
    Column::Cell cell = column.cell(row);
    if (!std::holds_alternative<Column::Absent>(cell))
      object.set(column.key, detail::json_of(std::move(cell), column.type.kind));
  }
  return object;
}

namespace detail {

Json json_of(Column::Cell cell, Kind kind) {
  return std::visit(
      Overloaded{[](Column::Absent /*none*/) { return Json(); }, [](std::nullptr_t /*none*/) { return Json(); },
                 [&](double number) { return kind == Kind::Size ? Json(Bytes(number)) : Json(number); },
                 [](auto value) { return Json(std::move(value)); }},
      std::move(cell));
}

ColumnOptions& ColumnOptions::csv() { return only(column_.media | kInCsv); }

ColumnOptions& ColumnOptions::only(unsigned media) {
  column_.media = media;
  return *this;
}

ColumnOptions& ColumnOptions::omit_null() {
  column_.cell = [cell = column_.cell](const void* row) {
    Column::Cell value = cell(row);
    return std::holds_alternative<std::nullptr_t>(value) ? Column::Cell() : std::move(value);
  };
  return *this;
}

ColumnOptions& ColumnOptions::choices(std::vector<std::string> words) {
  column_.type.choices = std::move(words);
  return *this;
}

ColumnOptions& ColumnOptions::heading(std::string text) {
  column_.heading = std::move(text);
  return only(column_.media | kInTables);
}

ColumnOptions& ColumnOptions::format(std::function<std::string(double)> number) {
  column_.format = std::move(number);
  return *this;
}

ColumnOptions& ColumnOptions::percent(int decimals) {
  return format([decimals](double share) { return caravan::percent(share, decimals); });
}

ColumnOptions& ColumnOptions::blank(std::string text) {
  column_.blank = std::move(text);
  return *this;
}

ColumnOptions& ColumnOptions::unless_all(std::string text) {
  column_.unremarkable = std::move(text);
  return *this;
}

}  // namespace detail
}  // namespace caravan
