#pragma once

#include <unistd.h>

#include <csignal>
#include <string_view>

#include "base/files.h"
#include "base/progress.h"

namespace caravan {

/// For a signal's handler. Dying of the signal, rather than exiting, is what stops a shell's loop.
inline void die_of(int signal, std::string_view last_words) {
  discard_draft();
  erase_progress();
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, last_words.data(), last_words.size());
  static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::raise(signal));
}

}  // namespace caravan
