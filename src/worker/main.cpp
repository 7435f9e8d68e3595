#include "cli/commands.h"
#include "worker/commands.h"
#include "worker/mpirun.h"

int main(int argc, char** argv) {
  using namespace caravan;
  worker::unescape_words({argv + 1, argv + argc});
  cli::Command probe = cli::probe_command();
  probe.run = worker::run_probe;
  cli::Command train = cli::train_command();
  train.run = worker::run_train;
  return cli::run_program({probe, train}, argc, argv);
}
