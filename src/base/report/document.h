#pragma once

#include <deque>
#include <string>
#include <variant>
#include <vector>

#include "base/report/table.h"

namespace caravan {

/// An answer for people, as sections that are rendered as text or as a page.
class Document {
 public:
  enum class Form { Text, Page };

  /// In text, a blank line parts it from the one before. One that holds nothing is left out.
  class Section {
   public:
    /// A line or several in text, and a paragraph on a page. Empty text adds nothing.
    Section& say(std::string text);
    /// In text, each item is led by `marker`.
    Section& list(std::vector<std::string> items, std::string marker = "  ");
    Section& facts(Facts facts);
    Section& table(Table table);
    /// A blank line, in text.
    Section& gap();

    /// On a page: a chart or the like; a line under the title on how to read the section; and half the width, beside
    /// a neighbour that has the same.
    Section& draw(html::Html drawing);
    Section& note(std::string text);
    Section& half_width();

    /// Text shows it without its title, or not at all; or a page does not.
    Section& untitled_in_text();
    Section& only(Form form);

   private:
    friend class Document;
    struct Gap {};
    struct List {
      std::vector<std::string> items;
      std::string marker;
    };
    using Block = std::variant<std::string, List, Facts, Table, Gap, html::Html>;

    std::string text() const;
    html::Html page() const;

    std::string id_;
    std::string title_;
    std::string note_;
    std::vector<Block> blocks_;
    bool is_titled_in_text_ = true;
    bool is_half_ = false;
    std::optional<Form> only_;
  };

  explicit Document(Form form) : form_(form) {}

  /// Charts can take long to work out, so their callers ask first.
  bool is_page() const { return form_ == Form::Page; }

  /// What a page starts with. `kind` is what it is: "plan", "acceptance".
  void head(std::string kind, std::string title, std::string subtitle);
  /// `id` is its anchor on a page, which drops a colon at the end of `title`.
  Section& section(std::string id = "", std::string title = "");
  /// A section for the page that is already drawn, by `html::section`.
  Section& drawn(html::Html section);

  std::string render() const { return is_page() ? page() : text(); }

 private:
  std::string text() const;
  std::string page() const;

  Form form_;
  std::string kind_;
  std::string title_;
  std::string subtitle_;
  std::deque<Section> sections_;
};

}  // namespace caravan
