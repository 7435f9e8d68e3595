#pragma once

#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace caravan {

/// Whether the descriptor is a terminal that understands escape sequences.
inline bool is_terminal(int descriptor) {
  const char* const kind = std::getenv("TERM");
  return isatty(descriptor) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// NO_COLOR counts unless it is empty (no-color.org).
inline bool takes_colour(int descriptor) {
  const char* const refusal = std::getenv("NO_COLOR");
  return is_terminal(descriptor) && (refusal == nullptr || *refusal == '\0');
}

}  // namespace caravan
