#include "cli/commands.h"

#include "bench/commands.h"
#include "cli/typed_command.h"

namespace caravan::cli {

Command bench_alltoall_command() {
  Command made = command("bench alltoall", "Time our all-to-all beside the vendor's, by size",
                         "mpirun caravan bench alltoall --sizes 64,4KiB,1MiB", bench::predict_alltoall);
  made.run = [run_here = made.run](const Arguments& arguments) {
    if (!read_request<bench::AllToAllRequest>(arguments).predict) hand_over(arguments);
    return run_here(arguments);
  };
  return made;
}

Command bench_dispatch_command() {
  return {"bench dispatch", "Time the dispatch and combine of a Mixture-of-Experts layer",
          "mpirun caravan bench dispatch --experts 256 --top-k 8 --hidden 1024 --tokens 512",
          groups_of<bench::DispatchRequest>(), [](const Arguments& arguments) -> ExitCode { hand_over(arguments); }};
}

}  // namespace caravan::cli
