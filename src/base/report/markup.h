#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace caravan::html {

/// A piece of HTML or SVG. Text that converts to it is escaped, so no page has to remember to.
class Html {
 public:
  Html() = default;
  // NOLINTBEGIN(google-explicit-constructor): the safe way is to be the shortest.
  Html(std::string_view text);
  Html(const char* text) : Html(std::string_view(text)) {}
  Html(const std::string& text) : Html(std::string_view(text)) {}
  // NOLINTEND(google-explicit-constructor)

  /// Taken as it is; never for anything that a user wrote.
  static Html trusted(std::string markup);

  const std::string& markup() const { return markup_; }
  bool empty() const { return markup_.empty(); }

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }
  friend Html operator+(Html first, const Html& second) { return std::move(first += second); }

 private:
  std::string markup_;
};

/// Values are escaped, and empty ones left out.
using Attributes = std::vector<std::pair<std::string_view, std::string>>;

Html element(std::string_view name, const Attributes& attributes, const Html& content = {});
inline Html tag(std::string_view name, const Html& content) { return element(name, {}, content); }
inline Html styled(std::string_view name, std::string_view style, const Html& content = {}) {
  return element(name, {{"class", std::string(style)}}, content);
}

}  // namespace caravan::html
