#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/report/columns.h"
#include "base/report/markup.h"

namespace caravan {

/// The address of each of some records, which must outlive them.
template <typename Rows>
std::vector<const void*> addresses_of(const Rows& rows) {
  std::vector<const void*> all;
  all.reserve(rows.size());
  for (const auto& row : rows) all.push_back(&row);
  return all;
}

/// Rows for people, in text or on a page. A heading that starts with '<' is aligned left, the others right. The row of
/// headings is left out if all are empty, and so is any column that is empty below its heading.
class Table {
 public:
  explicit Table(std::vector<std::string> headings);
  Table(const Schema& schema, const std::vector<const void*>& rows);
  /// The columns that have a heading, of each of a list of records.
  template <typename Rows>
  static Table of(const Rows& rows) {
    return {schema_of<typename Rows::value_type>(), addresses_of(rows)};
  }

  void add(std::vector<std::string> cells);
  /// With one cell for each row so far.
  Table& add_column(std::string heading, const std::vector<std::string>& cells);
  /// Puts a column in front that counts the rows.
  Table& numbered(std::string heading, int first);
  /// A column of drawings, which only a page shows.
  Table& add_drawings(std::string heading, std::vector<html::Html> cells);
  /// Moves the columns with these headings to the front, in this order.
  Table& lead_with(const std::vector<std::string_view>& headings);
  Table& remove(std::string_view heading);
  /// That row stands out on a page.
  Table& choose(std::optional<std::size_t> row);

  std::size_t rows() const { return rows_; }
  std::string render() const;
  html::Html html() const;

 private:
  struct Cells {
    std::string heading;
    bool left = false;
    std::vector<std::string> texts;
    std::vector<html::Html> drawings;
  };
  Cells& append(std::string heading);
  bool is_headed() const;
  bool has_text(const Cells& column) const;

  std::vector<Cells> columns_;
  std::size_t rows_ = 0;
  std::optional<std::size_t> chosen_;
};

/// Names with their values.
using Facts = std::vector<std::pair<std::string, std::string>>;

Facts facts_of(const Schema& schema, const void* row);
/// The columns that have a heading and show something, of one record.
template <Record Row>
Facts facts_of(const Row& row) {
  return facts_of(schema_of<Row>(), &row);
}

/// "35.4%"
std::string percent(double fraction, int decimals = 1);
/// Of a rate in FLOP/s, without the unit.
std::string teraflops(double rate);
/// "$12,400", "$3.20", "$0.0041"
std::string dollars(double amount);

}  // namespace caravan
