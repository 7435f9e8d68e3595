#include "base/report/document.h"

#include <utility>

#include "base/overloaded.h"
#include "base/report/page.h"

namespace caravan {

using html::Html;
using Section = Document::Section;

Section& Section::say(std::string text) {
  if (!text.empty()) blocks_.emplace_back(std::in_place_type<std::string>, std::move(text));
  return *this;
}

Section& Section::list(std::vector<std::string> items, std::string marker) {
  if (!items.empty()) blocks_.emplace_back(List{std::move(items), std::move(marker)});
  return *this;
}

Section& Section::facts(Facts facts) {
  if (!facts.empty()) blocks_.emplace_back(std::move(facts));
  return *this;
}

Section& Section::table(Table table) {
  if (table.rows() > 0) blocks_.emplace_back(std::move(table));
  return *this;
}

Section& Section::gap() {
  blocks_.emplace_back(Gap());
  return *this;
}

Section& Section::draw(Html drawing) {
  if (!drawing.empty()) blocks_.emplace_back(std::move(drawing));
  return *this;
}

Section& Section::note(std::string text) {
  note_ = std::move(text);
  return *this;
}

Section& Section::half_width() {
  is_half_ = true;
  return *this;
}

Section& Section::untitled_in_text() {
  is_titled_in_text_ = false;
  return *this;
}

Section& Section::only(Form form) {
  only_ = form;
  return *this;
}

std::string Section::text() const {
  const Overloaded text_of{[](const std::string& words) { return words.ends_with('\n') ? words : words + '\n'; },
                           [](const List& list) {
                             std::string lines;
                             for (const std::string& item : list.items) lines += list.marker + item + '\n';
                             return lines;
                           },
                           [](const Facts& facts) {
                             Table table({"<", "<"});
                             for (const auto& [name, value] : facts) table.add({name, value});
                             return table.render();
                           },
                           [](const Table& table) { return table.render(); },
                           [](Gap /*gap*/) { return std::string("\n"); },
                           [](const Html& /*drawing*/) { return std::string(); }};
  std::string body;
  for (const Block& block : blocks_) body += std::visit(text_of, block);
  return body.empty() || title_.empty() || !is_titled_in_text_ ? body : title_ + '\n' + body;
}

Html Section::page() const {
  const Overloaded html_of{[](const std::string& words) {
                             const std::string_view text = trim(words);
                             return html::tag(text.find("\n ") == std::string::npos ? "p" : "pre", text);
                           },
                           [](const List& list) { return html::bullets(list.items); },
                           [](const Facts& facts) { return html::facts(facts); },
                           [](const Table& table) { return table.html(); },
                           [](Gap /*gap*/) { return Html(); },
                           [](const Html& drawing) { return drawing; }};
  Html body;
  for (const Block& block : blocks_) body += std::visit(html_of, block);
  if (body.empty() || (id_.empty() && title_.empty())) return body;
  return html::section(id_, title_.substr(0, title_.find_last_not_of(':') + 1), note_, body);
}

void Document::head(std::string kind, std::string title, std::string subtitle) {
  kind_ = std::move(kind);
  title_ = std::move(title);
  subtitle_ = std::move(subtitle);
}

Section& Document::section(std::string id, std::string title) {
  Section& section = sections_.emplace_back();
  section.id_ = std::move(id);
  section.title_ = std::move(title);
  return section;
}

Section& Document::drawn(Html section) { return this->section().draw(std::move(section)); }

std::string Document::text() const {
  std::string all;
  for (const Section& section : sections_) {
    const std::string part = section.only_ == Form::Page ? "" : section.text();
    all += (all.empty() || part.empty() ? "" : "\n") + part;
  }
  return all;
}

std::string Document::page() const {
  Html body;
  Html halves;
  for (const Section& section : sections_) {
    const Html part = section.only_ == Form::Text ? Html() : section.page();
    if (section.is_half_) {
      halves += part;
    } else if (!part.empty()) {
      body += html::columns(std::exchange(halves, {})) + part;
    }
  }
  return html::document(kind_, title_, subtitle_, body + html::columns(halves));
}

}  // namespace caravan
