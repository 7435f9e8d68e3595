#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

namespace caravan {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words);

/// How many letters must be added, dropped, changed or swapped with a neighbour; `limit` if that many or more.
std::size_t edit_distance(std::string_view a, std::string_view b, std::size_t limit);

/// In lower case, trimmed, and with underscores for spaces and hyphens: "Hidden Size" gives "hidden_size".
std::string plain_key(std::string_view key);

/// Stricter than `suggestion`, for where `typed` may well be another key.
bool is_misspelling(std::string_view typed, std::string_view key);

}  // namespace caravan
