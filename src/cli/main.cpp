#include "cli/commands.h"
#include "cli/install_trainer.h"

int main(int argc, char** argv) {
  using namespace caravan::cli;
  const std::vector<Command> commands{
      // Plan
      model_command(), estimate_command(), plan_command(), export_command(), diagnose_command(), balance_command(),
      // Price
      rent_command(), offers_command(), own_command(), inference_command(),
      // Check
      probe_command(), calibrate_command(), accept_command(), monitor_command(), bench_alltoall_command(),
      bench_dispatch_command(),
      // Run
      install_trainer_command(), tokenize_command(), train_command(), checkpoint_verify_command()};
  return run_program(commands, argc, argv);
}
