#include <unistd.h>

#include <csignal>

#include "base/files.h"
#include "base/progress.h"
#include "cli/program.h"

namespace {

/// Dying of the signal, rather than exiting, is what stops a shell's loop.
void on_interrupt(int signal) {
  constexpr std::string_view kMessage = "caravan: interrupted\n";
  caravan::discard_draft();
  caravan::erase_progress();
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::raise(signal));
}

}  // namespace

int main(int argc, char** argv) {
  // A shell has a background job ignore it.
  if (std::signal(SIGINT, on_interrupt) == SIG_IGN) static_cast<void>(std::signal(SIGINT, SIG_IGN));
  return caravan::cli::run_program(caravan::cli::all_commands(), argc, argv);
}
