#include "cli/commands.h"
#include "cli/options.h"

namespace caravan::cli {

Command probe_command() {
  return {"probe",
          "Measure this machine into a cluster file",
          "caravan probe --ranks 2 -o here.toml",
          {{"Options",
            {{"-o,--output", "PATH", "The cluster file to write"},
             {"--ranks", "N", "Ranks to start here (2, so that messages are measured); leave out under mpirun or srun"},
             {"--threads", "N", "Threads for each rank (its share of the cores)"},
             {"--refresh", "", "Measure again, even if an earlier result is cached"},
             json_option()}}},
          [](const Arguments& arguments) -> ExitCode { hand_over(arguments); }};
}

}  // namespace caravan::cli
