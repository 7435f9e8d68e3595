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
  cli::Section commands{"Worker"};
  const cli::Program all = cli::all_commands();
  const auto add = [&](const std::vector<std::string>& name, const auto& run) {
    commands.commands.emplace_back(*cli::find_command(all, name)).run = run;
  };
  add({"probe"}, cli::runner(probe::run_probe));
  add({"accept"}, cli::runner(accept::run_live));
  add({"bench", "alltoall"}, cli::runner(bench::run_alltoall));
  add({"bench", "dispatch"}, cli::runner(bench::run_dispatch));
  add({"train"}, cli::runner(run::run_train));
  add({"evaluate"}, cli::runner(run::run_evaluate));
  add({"upcycle"}, cli::runner(run::run_upcycle));
  add({"checkpoint", "export"}, cli::runner(run::run_checkpoint_export));
  add({"checkpoint", "verify"}, cli::runner(run::run_checkpoint_verify));
  for (cli::Command& command : commands.commands) command.activity.clear();
  return cli::run_program({commands}, argc, argv);
}
