#include "cli/commands.h"
#include "cli/program.h"
#include "worker/commands.h"
#include "worker/mpirun.h"

int main(int argc, char** argv) {
  using namespace caravan;
  worker::unescape_words({argv + 1, argv + argc});
  const auto run_by = [](cli::Command command, ExitCode (*run)(const cli::Arguments&)) {
    command.run = run;
    return command;
  };
  const cli::Section commands{
      "Worker",
      {run_by(cli::probe_command(), worker::run_probe), run_by(cli::accept_command(), worker::run_accept),
       run_by(cli::bench_alltoall_command(), worker::run_bench_alltoall),
       run_by(cli::bench_dispatch_command(), worker::run_bench_dispatch),
       run_by(cli::train_command(), worker::run_train),
       run_by(cli::checkpoint_verify_command(), worker::run_checkpoint_verify)}};
  return cli::run_program({commands}, argc, argv);
}
