#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace caravan {

std::string_view trim(std::string_view text);
/// The pieces between separators, trimmed.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string to_lower(std::string_view text);
std::string join(const std::vector<std::string>& words, std::string_view separator = ", ");
std::string join(const std::vector<int>& numbers, std::string_view separator = ", ");

/// "1 rank", "8 ranks"
std::string counted(std::int64_t count, std::string_view noun);

/// Users' text with its control characters replaced, so that it cannot steer a terminal.
std::string printable(std::string_view text);
/// Whole lines of output, with every control character but the line feed and the tab spelt as in JSON: \u001b.
std::string escape_controls(std::string_view text);
/// Users' text for a message: printable, cut to a readable length and in quotes.
std::string quote(std::string_view text);

/// "; did you mean 'x'?" if one of `known` is close to `word`, and otherwise nothing.
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

}  // namespace caravan
