#pragma once

#include <cstdio>
#include <string_view>

#include "base/error.h"
#include "base/progress.h"

namespace caravan {

/// Prints the answer on standard output, and fails if it cannot be written.
inline void print(std::string_view text) {
  if (!write_beside_progress(stdout, text)) throw RunError("cannot write to standard output");
}

/// Prints "caravan: MESSAGE" on standard error.
inline void complain(std::string_view message) { write_beside_progress(stderr, fmt::format("caravan: {}\n", message)); }

}  // namespace caravan
