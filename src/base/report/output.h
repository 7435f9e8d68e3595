#pragma once

#include <optional>
#include <string>

#include "base/console.h"
#include "base/files.h"
#include "base/report/document.h"
#include "base/settings.h"

namespace caravan {

inline constexpr OutputKind kPageFile{"page", ".html,.htm",
                                      R"(content="default-src 'none'; style-src 'unsafe-inline';)"};

/// The forms in which an answer is wanted. A command lists those that it has, each where its help wants it.
struct Output {
  bool json = false;
  bool csv = false;
  std::optional<std::string> html;

  void list_json(Settings& settings) { settings.add("--json", json, "", "Print one JSON object instead of text"); }
  /// `row` is what each row stands for.
  Settings::Row list_csv(Settings& settings, std::string_view row) {
    const std::string help = fmt::format("Print comma-separated values instead of text, a row for each {}", row);
    return settings.add("--csv", csv, "", help).excludes("--json").alternative_to("--json");
  }
  void list_html(Settings& settings, std::string_view help) {
    settings.add("--html", html, "FILE", help).output(kPageFile);
  }
};

/// Through the result's own `compose(Document&, const Result&)`.
template <typename Result>
std::string render(const Result& result, Document::Form form = Document::Form::Text) {
  Document document(form);
  compose(document, result);
  return document.render();
}

/// Prints a result, and writes its page. Its JSON is its columns, unless it is so long that it has a `print_json` of
/// its own. Its CSV is `to_csv(result)`.
template <Record Result>
void present(const Result& result, const Output& output) {
  if (output.json) {
    if constexpr (requires { print_json(result); }) {
      print_json(result);
    } else {
      print(to_json(result).indented() + '\n');
    }
  } else if (output.csv) {
    if constexpr (requires { to_csv(result); }) print(to_csv(result));
  } else {
    print(render(result));
  }
  if (output.html) write_text(*output.html, render(result, Document::Form::Page));
}

}  // namespace caravan
