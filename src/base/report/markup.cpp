#include "base/report/markup.h"

#include <fmt/core.h>

namespace caravan::html {

Html::Html(std::string_view text) {
  for (const char c : text) {
    switch (c) {
      case '&': markup_ += "&amp;"; break;
      case '<': markup_ += "&lt;"; break;
      case '>': markup_ += "&gt;"; break;
      case '"': markup_ += "&quot;"; break;
      default: markup_ += static_cast<unsigned char>(c) < 0x20 && c != '\n' ? '?' : c;
    }
  }
}

Html Html::trusted(std::string markup) {
  Html html;
  html.markup_ = std::move(markup);
  return html;
}

Html element(std::string_view name, const Attributes& attributes, const Html& content) {
  std::string opening(name);
  for (const auto& [key, value] : attributes) {
    if (!value.empty()) opening += fmt::format(R"( {}="{}")", key, Html(value).markup());
  }
  return Html::trusted(fmt::format("<{}>{}</{}>", opening, content.markup(), name));
}

}  // namespace caravan::html
