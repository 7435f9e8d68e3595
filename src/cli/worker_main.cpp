#include "cli/commands.h"
#include "cli/program.h"
#include "cli/typed_command.h"
#include "runtime/accept/command.h"
#include "runtime/bench/commands.h"
#include "runtime/run/commands.h"
#include "runtime/run/mpirun.h"

int main(int argc, char** argv) {
  using namespace caravan;
  run::unescape_words({argv + 1, argv + argc});
  const auto run_by = [](cli::Command command, const std::function<ExitCode(const cli::Arguments&)>& run) {
    command.run = run;
    return command;
  };
  const cli::Section commands{"Worker",
                              {run_by(cli::probe_command(), cli::runner(probe::run_probe)),
                               run_by(cli::accept_command(), cli::runner(accept::run_live)),
                               run_by(cli::bench_alltoall_command(), cli::runner(bench::run_alltoall)),
                               run_by(cli::bench_dispatch_command(), cli::runner(bench::run_dispatch)),
                               run_by(cli::train_command(), cli::runner(run::run_train)),
                               run_by(cli::checkpoint_verify_command(), cli::runner(run::run_checkpoint_verify))}};
  return cli::run_program({commands}, argc, argv);
}
