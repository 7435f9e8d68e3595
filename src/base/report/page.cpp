#include "base/report/page.h"

#include <fmt/core.h>

#include "base/report/style.h"
#include "base/version.h"

namespace caravan::html {

std::string document(std::string_view kind, std::string_view title, std::string_view subtitle, const Html& body) {
  const Html head = Html::trusted(R"(
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)") + tag("title", title) +
                    tag("style", Html::trusted(std::string(kStyle)));
  const Html header =
      tag("header", styled("p", "brand", fmt::format("Caravan {}", kind)) + tag("h1", title) + tag("p", subtitle));
  const Html footer = tag("footer", fmt::format("Made by Caravan {}.", version()));
  const Html page =
      element("html", {{"lang", "en"}}, tag("head", head) + tag("body", tag("main", header + body + footer)));
  return "<!DOCTYPE html>\n" + page.markup() + '\n';
}

Html section(std::string_view id, const Html& title, std::string_view note, const Html& content) {
  const Html heading = tag("div", tag("h2", title) + (note.empty() ? Html() : styled("p", "note", note)));
  return Html("\n") + element("section", {{"id", std::string(id)}}, heading + content);
}

Html figures(const std::vector<Figure>& list) {
  Html all;
  for (const auto& [label, value, remark] : list) {
    all += tag("div", styled("p", "note", label) + tag("b", value) + styled("p", "note", remark));
  }
  return styled("div", "figures", all);
}

Html bullets(const std::vector<std::string>& sentences) {
  Html items;
  for (const std::string& sentence : sentences) items += tag("li", sentence);
  return tag("ul", items);
}

Html facts(const std::vector<std::pair<std::string, std::string>>& list) {
  Html items;
  for (const auto& [name, value] : list) items += tag("dt", name) + tag("dd", value);
  return tag("dl", items);
}

Html command_line(std::string_view command) {
  Html line;
  for (auto cut = command.find(" --"); cut != std::string_view::npos; cut = command.find(" --")) {
    line += tag("span", command.substr(0, cut)) + " ";
    command.remove_prefix(cut + 1);
  }
  return tag("pre", line + tag("span", command));
}

Html legend(const std::vector<Series>& list, const std::vector<Html>& figures) {
  Html items;
  for (std::size_t i = 0; i < list.size(); ++i) {
    items += tag("span", styled("i", list[i].colour) + list[i].name +
                             (figures.empty() ? Html() : " " + tag("b", figures.at(i))));
  }
  return styled("div", "legend", items);
}

}  // namespace caravan::html
