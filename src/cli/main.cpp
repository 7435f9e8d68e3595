#include <csignal>

#include "base/interruption.h"
#include "cli/commands.h"
#include "cli/program.h"

int main(int argc, char** argv) {
  const auto on_interrupt = [](int signal) { caravan::die_of(signal, "caravan: interrupted\n"); };
  // A shell has a background job ignore it.
  if (std::signal(SIGINT, on_interrupt) == SIG_IGN) static_cast<void>(std::signal(SIGINT, SIG_IGN));
  return caravan::cli::run_program(caravan::cli::all_commands(), argc, argv);
}
