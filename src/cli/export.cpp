#include "launch/export.h"

#include "cli/commands.h"
#include "cli/typed_command.h"

namespace caravan::cli {

Command export_command() {
  return command("export", "Print the launch of a saved plan for another framework, or as a Slurm job",
                 "caravan export plan.json --to megatron > launch.sh", launch::run_export);
}

}  // namespace caravan::cli
