#pragma once

#include <optional>
#include <string_view>

// Picks figures out of lines, wherever a launcher's prefix has pushed them.
namespace caravan::health::logs {

inline bool contains(std::string_view line, std::string_view word) { return line.find(word) != std::string_view::npos; }

/// What follows the first `label`; empty if there is none.
std::string_view after(std::string_view line, std::string_view label);

/// Removes spaces and one number from the front of `text`. It is finite and not negative. A comma between digits
/// groups thousands where it can, and is otherwise the decimal mark.
std::optional<double> take_number(std::string_view& text);

/// The number after `label`, if one of `ends` follows it. So a number at which a file was cut off does not count.
std::optional<double> number_after(std::string_view line, std::string_view label, std::string_view ends);

}  // namespace caravan::health::logs
