#pragma once

#include "cli/command.h"

namespace caravan::cli {

Command model_command();
Command estimate_command();
Command plan_command();
Command inference_command();
Command export_command();
Command rent_command();
Command diagnose_command();
Command balance_command();
Command own_command();
Command tokenize_command();
Command offers_command();
Command monitor_command();
Command calibrate_command();
Command install_trainer_command();
Command presets_command();
Command completion_command();

// These hand over to the worker, which parses the same options and runs them itself.
Command probe_command();
Command accept_command();
Command bench_alltoall_command();
Command bench_dispatch_command();
Command train_command();
Command checkpoint_verify_command();

/// Replaces this process with the worker, so that ranks started by mpirun or srun stay those processes.
[[noreturn]] void hand_over(const Arguments& arguments);

}  // namespace caravan::cli
