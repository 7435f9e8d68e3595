#pragma once

#include "cli/command.h"

namespace caravan::accept {
ExitCode run_accept(const cli::Arguments& arguments);
}  // namespace caravan::accept

namespace caravan::bench {
ExitCode run_bench_alltoall(const cli::Arguments& arguments);
ExitCode run_bench_dispatch(const cli::Arguments& arguments);
}  // namespace caravan::bench

namespace caravan::probe {
ExitCode run_probe(const cli::Arguments& arguments);
}  // namespace caravan::probe

namespace caravan::run {
ExitCode run_checkpoint_verify(const cli::Arguments& arguments);
ExitCode run_train(const cli::Arguments& arguments);
}  // namespace caravan::run
