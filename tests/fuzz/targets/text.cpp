// Decoding, lines, quantities and a schedule's tokens.

#include <cmath>

#include "base/encoding.h"
#include "base/files.h"
#include "base/json_writer.h"
#include "base/line_reader.h"
#include "base/text.h"
#include "base/units.h"
#include "fuzz/support.h"
#include "schedule/schedule.h"

namespace caravan::fuzz {
namespace {

/// By the JSON library, which replaces what is not UTF-8 with U+FFFD.
bool is_utf8(std::string_view text) {
  const auto replacements = [](std::string_view some) {
    int count = 0;
    for (std::size_t at = 0; (at = some.find("\ufffd", at)) != std::string_view::npos; ++at) ++count;
    return count;
  };
  return replacements(Json(text).on_one_line()) == replacements(text);
}

void read_lines(std::string_view input) {
  LineReader lines(as_file(input, "run.log"));
  while (const auto line = lines.next()) {
    require(!line->empty() && line->find_first_of(std::string_view("\r\n\x1b\0", 4)) == std::string_view::npos,
            "a line has text, and no line end, escape or zero");
    require(is_utf8(*line), "a line is UTF-8");
  }
}

template <typename Parse>
void read_quantity(std::string_view word, Parse parse) {
  may_refuse([&] {
    const auto quantity = parse(word, "it");
    const double value = quantity.value();
    require(std::isfinite(value) && !std::signbit(value), "a quantity is finite and not negative");
    if (value < 1 || value > 1e29) return;
    require(std::abs(parse(to_string(quantity), "it").value() / value - 1) < 0.01, "a quantity prints as it reads");
  });
}

void read_word(std::string_view word) {
  may_refuse([&] { require(parse_count(word, "it") >= 0, "a count is not negative"); });
  read_quantity(word, parse_bytes);
  read_quantity(word, parse_bandwidth);
  read_quantity(word, parse_flop_rate);
  read_quantity(word, parse_seconds);
  if (const auto action = schedule::parse_action(word)) {
    require(schedule::parse_action(to_string(*action)) == action, "an action prints as it reads");
  }
  suggestion(word, {"bandwidth", "tp"});
}

}  // namespace

void consume(std::string_view input) {
  const std::string text = decode_text(input);
  require(is_utf8(text) && is_utf8(quote(text)), "decoded text is UTF-8, also where it is cut");
  require(to_utf8(text) == text, "decoding twice changes nothing");
  const std::vector<std::string_view> words = split(text, '\n');
  if (!words.empty()) read_word(words.front());
  read_lines(input);
}

}  // namespace caravan::fuzz
