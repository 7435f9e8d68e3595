#include "base/report/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace caravan {
namespace {

std::string bare(const std::string& heading) {
  return heading.substr(heading.starts_with('<') || heading.starts_with('>') ? 1 : 0);
}

}  // namespace

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) append(std::move(heading));
}

Table::Table(const Schema& schema, const std::vector<const void*>& rows) : rows_(rows.size()) {
  for (const Column& column : schema.columns) {
    if ((column.media & kInTables) == 0) continue;
    std::vector<std::string> cells;
    cells.reserve(rows.size());
    for (const void* const row : rows) cells.push_back(column.text(row));
    if (column.unremarkable && std::ranges::count(cells, *column.unremarkable) == std::ssize(cells)) continue;
    add_column(column.heading, cells);
    if (column.type.kind == Type::Kind::Text && !column.heading.starts_with('>')) columns_.back().left = true;
  }
}

Table::Cells& Table::append(std::string heading) {
  return columns_.emplace_back(Cells{bare(heading), heading.starts_with('<')});
}

void Table::add(std::vector<std::string> cells) {
  cells.resize(columns_.size());
  for (std::size_t i = 0; i < cells.size(); ++i) columns_[i].texts.push_back(printable(cells[i]));
  ++rows_;
}

Table& Table::add_column(std::string heading, const std::vector<std::string>& cells) {
  Cells& column = append(std::move(heading));
  for (std::size_t i = 0; i < rows_; ++i) column.texts.push_back(printable(cells.at(i)));
  return *this;
}

Table& Table::numbered(std::string heading, int first) {
  Cells& column = append(std::move(heading));
  for (std::size_t i = 0; i < rows_; ++i) column.texts.push_back(std::to_string(first + i));
  std::rotate(columns_.begin(), columns_.end() - 1, columns_.end());
  return *this;
}

Table& Table::add_drawings(std::string heading, std::vector<html::Html> cells) {
  append(std::move(heading)).drawings = std::move(cells);
  return *this;
}

Table& Table::lead_with(const std::vector<std::string_view>& headings) {
  std::ranges::stable_sort(columns_, {},
                           [&](const Cells& column) { return std::ranges::find(headings, column.heading); });
  return *this;
}

Table& Table::remove(std::string_view heading) {
  std::erase_if(columns_, [&](const Cells& column) { return column.heading == heading; });
  return *this;
}

Table& Table::choose(std::optional<std::size_t> row) {
  chosen_ = row;
  return *this;
}

bool Table::is_headed() const {
  return std::ranges::any_of(columns_, [](const Cells& column) { return !column.heading.empty(); });
}

bool Table::has_text(const Cells& column) const {
  return rows_ == 0 || !std::ranges::all_of(column.texts, &std::string::empty);
}

std::string Table::render() const {
  const std::size_t first = is_headed() ? 1 : 0;
  std::vector<std::string> lines(first + rows_);
  for (const Cells& column : columns_) {
    if (!has_text(column)) continue;
    std::size_t width = column.heading.size();
    for (const std::string& cell : column.texts) width = std::max(width, cell.size());
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const std::string& cell = i < first ? column.heading : column.texts[i - first];
      lines[i] += column.left ? fmt::format("  {:<{}}", cell, width) : fmt::format("  {:>{}}", cell, width);
    }
  }
  std::string text;
  for (const std::string& line : lines) text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  return text;
}

html::Html Table::html() const {
  using html::Html;
  Html headings;
  std::vector<Html> rows(rows_);
  for (const Cells& column : columns_) {
    if (column.drawings.empty() && !has_text(column)) continue;
    const std::string_view side = column.left ? "left" : "";
    headings += html::styled("th", side, column.heading);
    for (std::size_t i = 0; i < rows_; ++i)
      rows[i] += html::styled("td", side, column.drawings.empty() ? Html(column.texts[i]) : column.drawings.at(i));
  }
  Html body;
  for (std::size_t i = 0; i < rows_; ++i) body += html::styled("tr", i == chosen_ ? "chosen" : "", rows[i]);
  const Html head = is_headed() ? html::tag("thead", html::tag("tr", headings)) : Html();
  return html::styled("div", "scroll", html::tag("table", head + html::tag("tbody", body)));
}

Facts facts_of(const Schema& schema, const void* row) {
  Facts facts;
  for (const Column& column : schema.columns) {
    if ((column.media & kInTables) == 0) continue;
    std::string text = column.text(row);
    if (!text.empty() && text != column.unremarkable) facts.emplace_back(bare(column.heading), std::move(text));
  }
  return facts;
}

std::string percent(double fraction, int decimals) { return fmt::format("{:.{}f}%", 100 * fraction, decimals); }

std::string teraflops(double rate) {
  return fmt::format(fmt::runtime(rate < 99.5e12 ? "{:.3g}" : "{:.0f}"), rate / 1e12);
}

std::string dollars(double amount) {
  if (amount < 0) return '-' + dollars(-amount);
  if (!(amount < 1e15)) return fmt::format("${:.3g}", amount);
  if (amount >= 999.995) return '$' + with_commas(std::llround(amount));
  const int decimals = amount >= 0.1 || amount == 0 ? 2 : 1 - static_cast<int>(std::floor(std::log10(amount)));
  return fmt::format("${:.{}f}", amount, std::min(decimals, 12));
}

}  // namespace caravan
