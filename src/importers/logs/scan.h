#pragma once

#include <optional>
#include <string_view>

// Picks figures out of lines, wherever a launcher's prefix has pushed them.
namespace caravan::importers::logs {

inline bool contains(std::string_view line, std::string_view word) { return line.find(word) != std::string_view::npos; }

/// What follows the first `label`; empty if there is none.
std::string_view after(std::string_view line, std::string_view label);

/// Removes spaces and one number from the front of `text`. It is finite and not negative. A comma between digits
/// groups thousands where it can, and is otherwise the decimal mark.
std::optional<double> take_number(std::string_view& text);

/// The number after `label`, if one of `ends` follows it. So a number at which a file was cut off does not count.
std::optional<double> number_after(std::string_view line, std::string_view label, std::string_view ends);

/// Whether `text` starts with a NaN or an infinity, as C, Python or JSON print them.
bool is_not_finite(std::string_view text);

/// The first of a step's "loss: " and "grad norm: " figures that is not finite: "loss" or "gradient norm". Otherwise
/// it is empty.
std::string_view not_finite_figure(std::string_view fields);

}  // namespace caravan::importers::logs
